"""Under torch.export the step stands once in the graph, whatever T is."""

import io

import pytest
import torch
import torch.nn.functional as F
from looping import assert_same, normal, tensors
from torch import nn

import recurra

B, H = 3, 4


class Model(nn.Module):
    def __init__(self, step=None, **options):
        super().__init__()
        self.cell, self.norm = nn.LSTMCell(H, H).double(), nn.LayerNorm(H).double()
        self.other, self.options, self.count = step, options, 0

    def step(self, x, state):
        h, c, mask = state
        h, c = self.cell(x, (h * mask, c))
        return self.norm(h) if self.other is None else self.other(self, h), (h, c, mask)

    def forward(self, xs, h, lengths=None, resets=None):
        return recurra.scan(self.step, xs, (h, h * 2, h.sigmoid()), lengths=lengths, resets=resets, **self.options)


def arguments(steps, ends=False):
    given = normal(steps, B, H).detach(), normal(B, H).detach()
    return (*given, torch.tensor([steps, 0, 2]), torch.rand(steps, B) < 0.4) if ends else given


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("ends", [False, True])
def test_an_exported_graph_does_not_grow_with_the_steps(strict, ends):
    model, sizes = Model(reverse=ends), []
    for steps in 3, 40:
        exported = torch.export.export(model, arguments(steps, ends), strict=strict)
        sizes.append(len(exported.graph.nodes))
    given = arguments(40, ends)
    assert sizes[0] == sizes[1]
    assert_same(tensors(exported.module()(*given)), tensors(model(*given)))


def test_a_saved_program_takes_any_number_of_steps():
    model, file = Model(), io.BytesIO()
    torch.export.save(
        torch.export.export(model, arguments(5), dynamic_shapes=({0: torch.export.Dim("T", min=2)}, {})), file
    )
    file.seek(0)
    given = arguments(9)
    assert_same(tensors(torch.export.load(file).module()(*given)), tensors(model(*given)))


def counting(model, h):
    model.count += 1
    return h * model.count


@pytest.mark.parametrize(
    ("step", "why"), [(counting, "keeps state of its own"), (lambda _, h: h + 0 * F.dropout(h), "draws random numbers")]
)
@pytest.mark.filterwarnings("ignore:.*runs as a Python loop")
def test_a_step_that_is_no_pure_function_is_written_out_with_a_warning(step, why):
    model, given = Model(step), arguments(3)
    with pytest.warns(UserWarning, match=why):
        exported = torch.export.export(model, given)
    model.count = 0
    assert_same(tensors(exported.module()(*given)), tensors(model(*given)))


def test_a_full_graph_is_refused_by_name():
    with pytest.raises(Exception, match="between two graphs"):
        torch.compile(Model(), fullgraph=True, backend="eager")(*arguments(3))
    torch.compiler.reset()
