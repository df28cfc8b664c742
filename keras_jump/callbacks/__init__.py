"""Callbacks for `JumpTeacher.fit`."""

from keras_jump.callbacks.identifier_table_refresh import IdentifierTableRefresh
from keras_jump.callbacks.resume import Resume
from keras_jump.callbacks.selection_monitor import SelectionMonitor

__all__ = ["IdentifierTableRefresh", "Resume", "SelectionMonitor"]
