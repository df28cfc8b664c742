"""Which split the name of a file, folder or sheet stands for, such as `seg_train`, `test1` or `PublicTest`."""

import re
import unicodedata

TRAIN, TEST, VALIDATION, EVALUATION = "train", "test", "validation", "evaluation"
HELD = (TEST, VALIDATION, EVALUATION)  # The first that has labels is the test set.
ROLES = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("test", "testing", "holdout"), TEST),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev"), VALIDATION),
    **dict.fromkeys(("eval", "evaluation"), EVALUATION),
}
STORAGE = (
    "data",
    "dataset",
    "set",
    "split",
    "image",
    "img",
    "photo",
    "picture",
    "file",
    "upload",
    "jpg",
    "jpeg",
    "png",
)
PARTS = ("part", "shard", "chunk", "batch")
JOINED = re.compile(rf"\b({'|'.join(ROLES)})((?:{'|'.join(STORAGE)})s?)\b")


def words(name: str) -> list[str]:
    """In lower case, and without numbers."""
    found = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_a-zA-Z]+", unicodedata.normalize("NFKC", name))
    return JOINED.sub(r"\1 \2", " ".join(found).casefold()).split()


def role_of(name: str) -> str | None:
    roles = {ROLES[word] for word in words(name) if word in ROLES}
    return roles.pop() if len(roles) == 1 else None


def subject_of(name: str) -> tuple[str, ...]:
    """What a name says besides its split and its storage: `bullet` in `bullet_train`, nothing in `train_images`."""
    empty = (*ROLES, *STORAGE, *PARTS, "public", "private")
    return tuple(word for word in words(name) if word not in empty and word.removesuffix("s") not in empty)


def is_storage(name: str) -> bool:
    """Whether a folder's name, such as `images_part_1`, says how files are kept and not what they show."""
    return (bool(words(name)) and not subject_of(name) and not role_of(name)) or bool(set(words(name)) & {*PARTS})


def roles_among(names: list[str]) -> dict[str, str]:
    """Those that are splits. `seg_train` is one beside `seg_test`, but `bullet_train` is not beside `test_tube`."""
    named = {name: (role, subject_of(name)) for name in names if (role := role_of(name))}
    trained = {subject for role, subject in named.values() if role == TRAIN}
    paired = trained & {subject for role, subject in named.values() if role != TRAIN}
    return {name: role for name, (role, subject) in named.items() if not subject or subject in paired}


def roles_of_folders(folders: list[str]) -> dict[str, str]:
    """For each path, the role of the first split on the way to it, past the folders that all of them share."""
    paths = {folder: folder.split("/") for folder in folders}
    shared = next((place for place, parts in enumerate(zip(*paths.values(), strict=False)) if len(set(parts)) > 1), 0)
    roles = roles_among(list({part for parts in paths.values() for part in parts[shared:]}))
    return {folder: next(filter(None, map(roles.get, parts[shared:])), "") for folder, parts in paths.items()}
