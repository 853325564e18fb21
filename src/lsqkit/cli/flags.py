"""The library's options as flags."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import wraps
from inspect import Parameter, signature
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from lsqkit.errors import OptionError
from lsqkit.options import Option, declared


class Command(TyperCommand):
    """Refuses a repeated flag, of which only the last would count. A count that is left out is 1."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        args = [f"{word}=1" if _lacks_count(word, args[k + 1 :]) else word for k, word in enumerate(args)]
        given = self.make_parser(ctx).parse_args(list(args))[2]
        for flag in given:
            if given.count(flag) > 1 and not flag.multiple:
                raise OptionError(f"{flag.opts[-1]} is given more than once.")
        return super().parse_args(ctx, args)


def _lacks_count(word: str, after: list[str]) -> bool:
    return word in ("--units-row", "--residual-tests") and not (after and after[0].isdecimal())


def _flag(name: str, kind: Any, metavar: str | None, text: str) -> Parameter:
    option = typer.Option("--" + name.replace("_", "-"), metavar=metavar, help=text)
    return Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, option])


def with_flags(command: Callable[..., None], group: Any, without: tuple[str, ...]) -> Callable[..., None]:
    """Give a command a group of options. It receives those that were used as `**options`."""
    options = {name: each for name, each in declared(group).items() if each.flag and name not in without}
    flags = [
        _flag(name, list[str] if each.repeatable else str if each.metavar else bool, each.metavar, each.text)
        for name, each in options.items()
    ]
    flags.append(_flag("workers", int, "N", "Threads to use. The default is every core."))
    flags.append(_flag("scheduler", str, "ADDRESS", "Run on this Dask cluster."))

    @wraps(command)
    def run(workers: int | None, scheduler: str | None, **arguments: Any) -> None:
        for name, option in options.items():
            if (text := arguments.pop(name)) not in (None, []):
                arguments[name] = converted(name, text, option) if option.metavar else text
        with _executor(workers, scheduler) as executor:
            command(**arguments, executor=executor)

    *own, _ = signature(command).parameters.values()
    run.__signature__ = signature(command).replace(parameters=[*own, *flags])  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *flags)}
    return run


def converted(name: str, text: Any, option: Option) -> Any:
    try:
        return option.from_text(text)
    except OSError as error:
        raise OptionError(f"Cannot read {text}: {error.strerror or 'there is no such file'}.") from None
    except ValueError:
        raise OptionError(f"--{name.replace('_', '-')} takes {option.metavar}, not {text!r}.") from None


@contextmanager
def _executor(workers: int | None, scheduler: str | None) -> Iterator[Any]:
    if workers is not None and (workers < 1 or scheduler):
        raise OptionError("--workers takes a number from 1, and a cluster named by --scheduler has its own.")
    if scheduler is None:
        yield None if workers is None else ThreadPoolExecutor(workers)
        return
    try:
        from distributed import Client

        client = Client(scheduler, timeout=10)  # type: ignore[no-untyped-call]
    except ImportError:
        raise OptionError('--scheduler needs Dask. Run: pip install "dask[dataframe,distributed]"') from None
    except (OSError, ValueError) as error:
        raise OptionError(f"Cannot reach a Dask scheduler at {scheduler}: {error}") from None
    with client:
        yield client
