"""The command line. Each command imports torch only when it runs."""

import atexit
import gc
from typing import Any

import click

from ..errors import UserError
from ..terminal import plain
from .cache import cache
from .listing import data, list_
from .plugins import check, new_plugin
from .results import leaderboard, rerun
from .run import run
from .sweep import sweep
from .teaching import predict, teach

INTERRUPTED = 130


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        # Importing torch and Avalanche makes millions of lasting objects. Sweep seldom, and not at exit.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
        try:
            return super().invoke(ctx)
        except UserError as error:
            raise click.ClickException(plain(error)) from error
        except OSError as error:
            if hasattr(error, "__notes__") or isinstance(error, BrokenPipeError):
                raise  # A plugin's author needs the traceback; click handles a closed pipe.
            raise click.ClickException(plain(f"{error}. Check the path and the free space.")) from error
        except KeyboardInterrupt:
            click.echo("\nStopped. The same command goes on from what is stored.", err=True)
            ctx.exit(INTERRUPTED)


@click.group(
    cls=_Commands,
    commands=[run, list_, data, cache, new_plugin, check, teach, predict, sweep, leaderboard, rerun],
    context_settings={"max_content_width": 110},
)
@click.version_option(package_name="fscil-bench")
def main() -> None:
    """Benchmarks for few-shot class-incremental learning."""
