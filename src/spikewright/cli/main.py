"""The command's entry point, and the one place where errors become messages."""

import atexit
import gc
import io
import sys
import warnings
from typing import Annotated

import typer

from spikewright.cli import demo, ecg, events, hardware, networks, reproduce
from spikewright.cli.interrupt import end_promptly_on_interrupt
from spikewright.errors import SpikewrightError, describe, needing_pytorch

# Plain help text spares the import of Rich, which would double the time that `--help` takes.
app = typer.Typer(no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
app.command()(demo.demo)
app.command()(networks.convert)
app.command()(networks.finetune)
app.command()(networks.evaluate)
app.command()(networks.diagnose)
app.command()(networks.report)
app.command()(hardware.export)
app.add_typer(hardware.app, name="hardware")
app.add_typer(ecg.app, name="ecg")
app.add_typer(events.app, name="events")
app.add_typer(reproduce.app, name="reproduce")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("spikewright"))
        raise typer.Exit


@app.callback()
def _options(
    _version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Turn a trained network into a spiking one, run it in microseconds, and count what it costs."""


def main() -> None:
    # Collecting while Numba and PyTorch load, and again at exit, takes a fifth of a short command's time.
    gc.set_threshold(500_000)
    atexit.register(gc.freeze)
    end_promptly_on_interrupt()
    if isinstance(sys.stdout, io.TextIOWrapper):  # Escape what the console cannot show, as Python does on stderr.
        sys.stdout.reconfigure(errors="backslashreplace")
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    try:
        with needing_pytorch("This command"):
            app(prog_name="spikewright")
    except (SpikewrightError, OSError) as error:
        sys.exit(f"Error: {describe(error)}")
    except KeyboardInterrupt:
        sys.exit(130)
    except MemoryError:
        sys.exit("Error: out of memory")
