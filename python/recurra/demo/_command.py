"""`recurra demo`: trains the two models, and reports."""

import statistics
import textwrap

import numpy as np
import torch
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.text import Text
from torch import Tensor

import recurra
from recurra._machine import choose_device, device_name
from recurra._terminal import make_console, printable
from recurra.demo._curves import Curve, side_by_side
from recurra.demo._text import Corpus
from recurra.demo._training import EMBEDDING, HIDDEN, SCHEDULES, Schedule, Trainer, draw_batches

_SIDES = (("torch.nn.LSTM", "dark_orange"), ("Recurra", "deep_sky_blue1"))
_SAMPLE_LENGTH = 400
_SAMPLE_LINES = 12
_BAR = 40


def run(corpus: Corpus) -> int:
    """Run the demo, and return its exit status."""
    console, device = make_console(), choose_device()
    schedule = SCHEDULES[device.type]
    text = torch.tensor(corpus.symbols, device=device)
    _introduce(console, corpus, schedule, device)

    def make_trainers() -> list[Trainer]:
        return [Trainer(len(corpus.alphabet) + 1, device, accelerated=ours) for ours in (False, True)]

    # Compilation and the libraries' first calls are paid for by a pair that is thrown away.
    with console.status("Warming up"):
        for trainer in make_trainers():
            trainer.train(draw_batches(text, schedule, 0)[:3])
    trainers = make_trainers()
    _name_kernels(console, trainers[1], schedule, device)
    _train(console, trainers, text, schedule)

    _report_losses(console, trainers, schedule)
    if not all(np.isfinite(trainer.losses).all() for trainer in trainers):
        console.print("\nA loss is not finite, so the run has failed.", style="bold red")
        return 1
    _report_speed(console, trainers)
    _report_sample(console, trainers[1], corpus)
    return 0


def _fact(console: Console, label: str, value: str) -> None:
    console.print(Text.assemble((f"  {label:<8}", "dim"), value))


def _heading(console: Console, title: str) -> None:
    console.print(f"\n{title}", style="bold")


def _introduce(console: Console, corpus: Corpus, schedule: Schedule, device: torch.device) -> None:
    console.print("One character model, trained twice: with torch.nn.LSTM and with Recurra\n", style="bold")
    size = f"{'the first ' * corpus.cut_short}{len(corpus.symbols):,} characters"
    threads = torch.get_num_threads()
    _fact(console, "text", f"{printable(corpus.name)}, {size}")
    _fact(console, "model", f"an LSTM of {HIDDEN} units, on batches of {schedule.batch} x {schedule.length} characters")
    _fact(console, "device", device_name(device) + f", {threads} thread{'s' * (threads != 1)}" * (device.type == "cpu"))


def _name_kernels(console: Console, ours: Trainer, schedule: Schedule, device: torch.device) -> None:
    batch = torch.zeros(schedule.length, schedule.batch, EMBEDDING, device=device, requires_grad=True)
    choices = recurra.explain(ours.model.lstm, batch)
    _fact(console, "kernel", ", ".join(f"{choice.kernel} ({choice.pass_})" for choice in choices))


def _recent_loss(trainer: Trainer, schedule: Schedule) -> float:
    return statistics.fmean(trainer.losses[-schedule.steps_per_round :])


def _train(console: Console, trainers: list[Trainer], text: Tensor, schedule: Schedule) -> None:
    _heading(console, "Training, from the same seed on the same batches")
    columns = TextColumn("  {task.description}"), BarColumn(_BAR - 10), TextColumn("{task.fields[state]}")
    # A thread that redraws would take time from the steps.
    with Progress(*columns, console=console, auto_refresh=False, disable=not console.is_terminal) as progress:
        tasks = [progress.add_task(f"[{colour}]{name}", total=schedule.rounds, state="") for name, colour in _SIDES]
        for round_ in range(1, schedule.rounds + 1):
            batches = draw_batches(text, schedule, round_)
            states = []
            for trainer, task in zip(trainers, tasks, strict=True):
                trainer.train(batches)
                states.append(f"loss {_recent_loss(trainer, schedule):.4f}, {trainer.seconds:5.2f} s")
                progress.update(task, advance=1, state=states[-1], refresh=True)
            out_of_time = sum(trainer.seconds for trainer in trainers) > schedule.seconds
            if not console.is_terminal and (round_ % 5 == 0 or out_of_time):
                both = "   ".join(f"{name} {state}" for (name, _), state in zip(_SIDES, states, strict=True))
                console.print(f"  step {len(trainers[0].losses):3}   {both}")
            if out_of_time:
                break
    if round_ < schedule.rounds:
        console.print(f"  Stopped at step {len(trainers[0].losses)}, to keep the demo short.", style="dim")


def _report_losses(console: Console, trainers: list[Trainer], schedule: Schedule) -> None:
    _heading(console, "Loss, in nats a character")
    curves = [Curve(name, colour, trainer.losses) for (name, colour), trainer in zip(_SIDES, trainers, strict=True)]
    console.print(side_by_side(curves))
    theirs, ours = trainers
    gaps = np.abs(np.subtract(theirs.losses, ours.losses))
    console.print(
        f"  They end at {_recent_loss(theirs, schedule):.4f} and {_recent_loss(ours, schedule):.4f}.\n"
        f"  Step for step, they differ by {gaps.mean():.1e} on average and {gaps.max():.1e} at most."
    )


def _report_speed(console: Console, trainers: list[Trainer]) -> None:
    _heading(console, "Time of a whole step, with the embedding, the loss and the optimizer")
    slowest = max(trainer.seconds for trainer in trainers)
    for (name, colour), trainer in zip(_SIDES, trainers, strict=True):
        bar = "━" * max(1, round(_BAR * trainer.seconds / slowest))
        milliseconds = 1e3 * trainer.seconds / len(trainer.losses)
        console.print(Text.assemble((f"  {name:<14}{bar}", colour), f" {milliseconds:.2f} ms"))
    ratio = trainers[0].seconds / trainers[1].seconds
    console.print(f"  Recurra trains at {ratio:.2f}x the speed.", style="bold green" if ratio >= 1 else "bold")


def _report_sample(console: Console, ours: Trainer, corpus: Corpus) -> None:
    _heading(console, "What Recurra's model writes")
    written = "".join(corpus.alphabet[symbol] for symbol in ours.sample(corpus.symbols[0], _SAMPLE_LENGTH))
    lines = [part for line in written.expandtabs(4).split("\n") for part in textwrap.wrap(printable(line), 74)]
    for line in lines[:_SAMPLE_LINES]:
        console.print(Text.assemble(("  │ ", "dim"), line))
