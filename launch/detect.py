"""Finds a model's sounds in recordings of any length. The CSV is path,start,end,label,probability.

Usage: jaxpool detect --model=FILE [--out=FILE] [--format=csv|raven|audacity] [--data=TABLE] PATH...
"""

import sys
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags

from jaxpool.errors import JaxpoolError, require
from jaxpool.files import check_destinations
from jaxpool.launch import options
from jaxpool.launch.command import Call, Command, run

if TYPE_CHECKING:
    from jaxpool.data.annotations import Event
    from jaxpool.data.clips import FileClip

_COLUMNS = ("path", "label", "start", "end")

FLAGS = flags.FlagValues()
options.define_applying(FLAGS, out="Write the events here instead of printing them.")
flags.DEFINE_enum(
    "format",
    "csv",
    ["csv", "raven", "audacity"],
    "CSV, a selection table or a label track.",
    FLAGS,
)
flags.DEFINE_float(
    "threshold",
    0.5,
    "The least probability of an event: lower misses less, higher is quieter.",
    flag_values=FLAGS,
)
flags.DEFINE_multi_string("background", [], "A class never to report, besides `background`", FLAGS)
flags.DEFINE_string("data", None, "A Raven or Audacity table to score the events against.", FLAGS)
for _column in _COLUMNS:
    flags.DEFINE_string(f"{_column}_column", None, f"The header of that table's {_column} column.", FLAGS)


def detect(call: Call) -> list[str]:
    from jaxpool.detection.formats import FORMATS
    from jaxpool.detection.segments import count_segments, segment_table
    from jaxpool.detection.stream import BACKGROUND, check_settings, detect_each

    model, clips = options.model_and_clips(FLAGS, call.paths)
    settings = {"threshold": FLAGS.threshold, "background": FLAGS.background}
    check_settings(model, **settings)
    require(
        FLAGS.format != "audacity" or len(clips) == 1,
        f"Audacity labels hold one recording, not {len(clips)}. Give one at a time, or use --format=raven.",
    )
    marked = _marked_events(clips, [BACKGROUND, *FLAGS.background]) if FLAGS.data is not None else {}

    found, problems = [], []
    with call.monitor.task("detecting", len(clips) if len(clips) > 1 else None) as advance:
        for result in detect_each(model, clips, **settings):
            if isinstance(result, JaxpoolError):
                problems.append(str(result))
            else:
                found.append(result)
            advance()
    if found:
        options.deliver(FORMATS[FLAGS.format](found), FLAGS)
    if found and marked:
        counts = count_segments((marked[recording.name], recording.events) for recording in found)
        # Printed events must stay one table.
        print(segment_table(counts).text(), end="", file=sys.stdout if FLAGS.out else sys.stderr)
    options.warn([warning for recording in found for warning in recording.warnings])
    return problems


def _marked_events(clips: Sequence["FileClip"], background: Collection[str]) -> dict[str, list["Event"]]:
    """The events that --data marks in each recording."""
    from jaxpool.data.annotations import events_of, read_any_table
    from jaxpool.data.audio import blame
    from jaxpool.data.names import plain

    require(FLAGS.data, "--data is empty. Give a table of events.")
    with blame(FLAGS.data):
        table = read_any_table(Path(FLAGS.data), options.columns(FLAGS))
        found = events_of(table, [clip.path for clip in clips])
    marked = {clip.name: events for clip, events in zip(clips, found, strict=True)}
    require(
        table.has("path") or len(clips) == 1,
        f"{FLAGS.data} names no files, so it is about one recording, not {len(clips)}. Give just that one.",
    )
    require(any(marked.values()) or not table.rows, f"{FLAGS.data} is about other recordings than these.")
    if FLAGS.out:
        check_destinations([Path(FLAGS.out)], inputs=[Path(FLAGS.data)])
    hidden = set(map(plain, background))
    return {
        name: [event for event in events if plain(event.label) not in hidden]
        for name, events in marked.items()
    }


COMMAND = Command("detect", __doc__, FLAGS, detect, required=["model"], takes_paths=True)

if __name__ == "__main__":
    run(COMMAND, sys.argv[1:])
