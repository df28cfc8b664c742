// The noise rate, from the samples that were drawn at random.
const Z_95 = 1.96;

function wilson(wrong, total) {
  const share = wrong / total, pull = Z_95 ** 2 / total;
  const reach = Z_95 * Math.sqrt((share * (1 - share) + pull / 4) / total);
  return [-reach, reach].map((side) => Math.max(0, (share + pull / 2 + side) / (1 + pull)));
}

// Only the cards before the first undecided one count: which of the others are decided was not left to chance.
function showSpotCheck(drawn, decisions) {
  const choices = drawn.map((item) => decisions.of(item.uid));
  const done = choices.includes(null) ? choices.indexOf(null) : drawn.length;
  // A removed sample is no longer in the data, nor in a later run's draw.
  const counted = drawn.slice(0, done).filter((item) => decisions.of(item.uid) !== REMOVE);
  const wrong = counted.filter((item) => decisions.of(item.uid) !== item.given).length;
  const waiting = choices.slice(done).filter((choice) => choice !== null).length;
  const percent = (share) => `${(100 * share).toFixed(1)}%`;
  const lines = [];
  byId("spot-figure").hidden = !counted.length;
  if (counted.length) {
    const interval = `95% interval ${wilson(wrong, counted.length).map(percent).join(" to ")}`;
    byId("spot-rate").textContent = percent(wrong / counted.length);
    byId("spot-interval").textContent = interval;
    lines.push(`${wrong} of ${counted.length} labels are wrong: ${percent(wrong / counted.length)}, ${interval}.`);
  }
  if (done > counted.length) lines.push(`Removed, and not counted: ${done - counted.length}.`);
  if (waiting) lines.push(`Decided out of turn: ${waiting}. Those count once the cards before them are decided.`);
  byId("spot-result").textContent = lines.join(" ");
}
