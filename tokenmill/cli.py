"""The `tokenmill` command. Each sub-command imports what it needs only when it runs."""

import argparse
import io
import re
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import cast

from tokenmill import __version__, layout
from tokenmill.errors import UserError
from tokenmill.job import plain_errors
from tokenmill.progress import show_on_console

_TOP_P = 0.95


def _init(arguments: argparse.Namespace) -> None:
    from tokenmill.workflow.project import init

    print(init(arguments.folder))


def _inspect(arguments: argparse.Namespace) -> None:
    show_on_console("inspect")
    if (file := Path(arguments.what)).suffix in (".yaml", ".yml") or (file.suffix == ".json" and file.is_file()):
        from tokenmill.workflow.status import inspect_config

        if arguments.block is not None or arguments.split or arguments.trust_remote_code:
            raise UserError("only --json has a use with a config.")
        return print(inspect_config(file, arguments.json))

    from tokenmill.inspect.command import inspect

    print(inspect(arguments.what, arguments.block, arguments.split, arguments.trust_remote_code, arguments.json))


def _export(arguments: argparse.Namespace) -> None:
    from pydantic import ValidationError

    from tokenmill.config.export import Export
    from tokenmill.config.load import explain
    from tokenmill.config.publish import check_repo

    if not (arguments.output_folder or arguments.repo):
        raise UserError("give --output-folder, --repo or both.")
    if arguments.public and not arguments.repo:
        raise UserError("--public needs --repo.")
    scaling = {"type": arguments.rope_scaling_type, "factor": arguments.rope_scaling_factor}
    if (scaling["type"] is None) != (scaling["factor"] is None):
        raise UserError("give --rope-scaling-type and --rope-scaling-factor together.")
    given = {key: value for key, value in vars(arguments).items() if key in Export.model_fields and value is not None}
    given |= {"rope_scaling": scaling} if scaling["type"] else {}
    try:
        settings = Export.model_validate(given)
        repo = arguments.repo and check_repo(arguments.repo, owner_needed=False)
    except ValidationError as error:
        where, what = explain(error.errors()[0], given)
        raise UserError(f"--{re.sub('[_.]', '-', where)}: {what}") from None
    except ValueError as error:
        raise UserError(f"--repo: {error}") from None

    from tokenmill.publish.command import export_checkpoint

    show_on_console("export")
    # Leaving by an exception removes half-written files, and a connection that breaks is tried again.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    signal.signal(signal.SIGPIPE, signal.SIG_IGN)
    export_checkpoint(arguments.checkpoint, settings, arguments.output_folder, repo, not arguments.public)


def _classify(arguments: argparse.Namespace) -> None:
    from pydantic import ValidationError

    from tokenmill.classify.cache import load_classifier
    from tokenmill.classify.command import classify
    from tokenmill.config.schema import Running

    try:
        running = Running(backend=arguments.backend, precision=arguments.precision)
    except ValidationError as error:
        raise UserError(error.errors()[0]["ctx"]["error"]) from None
    show_on_console("classify")
    scorer = load_classifier(arguments.model, running, arguments.device, arguments.max_length)
    classify(scorer, arguments.texts, arguments.json)


def _generate(arguments: argparse.Namespace) -> None:
    if arguments.system is not None and not arguments.chat:
        raise UserError("--system needs --chat.")
    if not arguments.temperature and (arguments.top_p or arguments.seed is not None):
        raise UserError("--top-p and --seed have no effect with --temperature 0.")

    import torch

    from tokenmill import hardware
    from tokenmill.export.find import find_model
    from tokenmill.generate import command
    from tokenmill.generate.writer import Sampling, Writer
    from tokenmill.read.console import given_texts

    show_on_console("generate")
    sampling = Sampling(arguments.max_new_tokens, arguments.temperature, arguments.top_p or _TOP_P)
    device = hardware.named_device(arguments.device)
    with hardware.enough_memory("Try --device cpu."):
        writer = Writer(find_model(arguments.model, "checkpoint"), arguments.model, device, sampling, arguments.chat)
        torch.seed() if arguments.seed is None else torch.manual_seed(arguments.seed)
        if arguments.chat:
            system = None if arguments.system is None else next(given_texts([arguments.system]))
            command.hold_chat(writer, given_texts(arguments.texts), system)
        else:
            command.complete_each(writer, given_texts(arguments.texts))


def _device(name: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:(0|[1-9][0-9]*))?", name):
        raise argparse.ArgumentTypeError(f"{name!r} is not auto, cpu, cuda or cuda:N")
    return name


def _positive(number: str) -> int:
    if not number.isdecimal() or not int(number):
        raise argparse.ArgumentTypeError(f"{number!r} is not a whole number above 0")
    return int(number)


def _between(kind: type[float], least: float, most: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not least <= (value := kind(text)) <= most:
            raise argparse.ArgumentTypeError(f"{text} is not between {least} and {most}")
        return value

    return number


def _add_generate(generate: argparse.ArgumentParser) -> None:
    add = generate.add_argument
    add("model", metavar="MODEL", help="the name of a model trained here, a folder, a Hub id or id@revision")
    texts = "without any, each line of standard input is one; on a terminal, you are prompted"
    add("texts", metavar="PROMPT", nargs="*", default=[], help=texts)
    add("--chat", action="store_true", help="the prompts are your turns in one conversation")
    add("--system", metavar="TEXT", help="the conversation's system turn")
    add("--max-new-tokens", type=_positive, default=256, metavar="N", help="for each prompt (default: 256)")
    add("--temperature", type=_between(float, 0, 100), default=0.8, metavar="T", help="0 is greedy (default: 0.8)")
    add("--top-p", type=_between(float, 1e-6, 1), metavar="P", help=f"default: {_TOP_P}")
    add("--seed", type=_between(int, 0, 2**32 - 1), metavar="N", help="default: another one each time")
    add("--device", type=_device, default="auto", help="auto (the default), cpu, cuda or cuda:N")
    generate.set_defaults(run=_generate)


def _add_classify(classify: argparse.ArgumentParser) -> None:
    classify.add_argument("model", metavar="MODEL", help="a folder, a Hub id or id@revision")
    texts = "without any, each line of standard input is one; on a terminal, you are prompted"
    classify.add_argument("texts", metavar="TEXT", nargs="*", default=[], help=texts)
    classify.add_argument("--backend", choices=("auto", "torch", "openvino", "iree"), default="auto")
    classify.add_argument("--precision", choices=("auto", "fp32", "bf16", "int8"), default="auto")
    classify.add_argument("--device", type=_device, default="auto", help="auto (the default), cpu, cuda or cuda:N")
    classify.add_argument("--max-length", type=_positive, metavar="N", help="in tokens (default: the model's limit)")
    classify.add_argument("--json", action="store_true", help="print a JSON object for each text")
    classify.set_defaults(run=_classify)


def _add_export(export: argparse.ArgumentParser) -> None:
    add = export.add_argument
    add("checkpoint", metavar="CHECKPOINT", help="a model trained here, a litgpt or transformers folder, or a Hub id")
    add("--output-folder", metavar="DIR", help="a new or empty folder, or an earlier export")
    add("--repo", metavar="NAME", help="upload to this Hub repository")
    add("--public", action="store_true", help="the repository is private without this")
    add("--dtype", help="auto (the default: as the weights are stored), bf16, fp16 or fp32")
    add("--max-shard-size", metavar="SIZE", help="of a file of weights (default: 5GB)")
    add("--rope-scaling-type", choices=("linear", "dynamic"))
    add("--rope-scaling-factor", metavar="F", help="1 or more")
    add("--trust-remote-code", action="store_true", help="run the model's own Python files")
    add("--unsafe", action="store_true", help="write PyTorch .bin files in place of safetensors")
    export.set_defaults(run=_export)


def _add_inspect(inspect: argparse.ArgumentParser) -> None:
    add = inspect.add_argument
    add("what", metavar="CONFIG|DATASET|MODEL", help="a config file, a name, a folder or a model's Hub id")
    add("--block", type=int, metavar="N", help="decode this block of a dataset, counted from 0; -1 is the last")
    add("--split", choices=layout.SPLITS, help="the block's split (default: train)")
    add("--trust-remote-code", action="store_true", help="run a model's own Python files")
    add("--json", action="store_true", help="print JSON")
    inspect.set_defaults(run=_inspect)


def main(argv: Sequence[str] | None = None) -> None:
    if (given := list(sys.argv[1:] if argv is None else argv))[:1] == ["run"]:
        from tokenmill.workflow.project import run

        with plain_errors():
            run(given[1:])
    parser = argparse.ArgumentParser(prog="tokenmill", description="From raw text to a published language model.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    summary = "start a project: a config, sample data and a SLURM profile"
    init = commands.add_parser("init", help=summary, description=summary)
    init.add_argument("folder", metavar="DIR")
    init.set_defaults(run=_init)

    commands.add_parser("run", help="run the workflow here; all arguments go to Snakemake")

    summary = "score texts with a classifier"
    _add_classify(commands.add_parser("classify", help=summary, description=summary))

    summary = "complete a prompt, or hold a chat"
    _add_generate(commands.add_parser("generate", help=summary, description=summary))

    summary = "write a checkpoint as a transformers folder, or upload it"
    _add_export(commands.add_parser("export", help=summary, description=summary))

    summary = "show what is left of a config, a dataset's accounts or one of its blocks, or what a model is"
    _add_inspect(commands.add_parser("inspect", help=summary, description=summary))

    # A sub-command leaves over the texts that follow an option.
    arguments, left_over = parser.parse_known_args(argv)
    rest = argparse.ArgumentParser(prog=parser.prog, usage="%(prog)s COMMAND --help")
    if "texts" in arguments:
        rest.add_argument("texts", nargs="*", action="extend")
    rest.parse_args(left_over, arguments)
    if argv is None:
        # End quietly when the output goes to `head`.
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        # Users' text may hold characters that the locale lacks.
        cast(io.TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")
    with plain_errors():
        arguments.run(arguments)
