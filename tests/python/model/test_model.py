import copy
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from serving import assert_close, flat, random
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import recurra

LAYERS = {
    "lstm": lambda: torch.nn.LSTM(5, 19, 2),
    "projected": lambda: torch.nn.LSTM(5, 19, 2, proj_size=7, bidirectional=True),
    "gru": lambda: torch.nn.GRU(5, 19, 3, bias=False, dropout=0.5),
    "tanh": lambda: torch.nn.RNN(5, 19, bidirectional=True),
    "relu": lambda: torch.nn.RNN(5, 19, 2, nonlinearity="relu"),
    "options": lambda: recurra.nn.LSTM(5, 19, reverse=True, cell_clip=0.1),
}


def exact(layer, x, state=None):
    if state is not None:
        state = tuple(torch.from_numpy(part).double() for part in flat(state))
        state = state if len(state) == 2 else state[0]
    with torch.no_grad():
        return copy.deepcopy(layer).double().eval()(torch.from_numpy(x).double(), state)


@pytest.mark.parametrize("kind", LAYERS)
@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_a_model_gives_its_layers_results_from_no_state_and_from_one(kind):
    layer, x = LAYERS[kind](), random(7, 3, 5)
    model = recurra.Model.from_torch(layer)
    y, state = model(x)
    assert (y.dtype, y.shape[2], model.input_size) == (np.float32, model.output_size, 5)
    assert_close((y, state), exact(layer, x))
    assert_close(model(x, state, threads=2), exact(layer, x, state))


@pytest.mark.parametrize(
    "make", [torch.nn.LSTMCell, torch.nn.GRUCell, lambda *sizes: torch.nn.RNNCell(*sizes, False, "relu")]
)
def test_a_cell_becomes_a_model_of_one_layer(make):
    cell, state = make(5, 19), None
    stream = recurra.Model.from_torch(cell).stream(3)
    for x in random(4, 3, 5):
        state = cell.double()(torch.from_numpy(x).double(), state)
        assert_close(stream.step(x), flat(state)[0])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_sixteen_bit_layers_are_widened(dtype, device):
    layer, x = torch.nn.GRU(5, 19, dtype=dtype, device=device), random(7, 3, 5)
    assert_close(recurra.Model.from_torch(layer)(x), exact(layer.cpu(), x))


def test_a_parametrized_weight_is_taken_as_the_layer_would_use_it():
    layer, x = torch.nn.utils.parametrizations.weight_norm(torch.nn.GRU(5, 19), "weight_hh_l0"), random(7, 3, 5)
    layer.parametrizations.weight_hh_l0.original0.data *= 2
    assert_close(recurra.Model.from_torch(layer)(x), layer(torch.from_numpy(x)))


def test_a_model_is_a_copy_and_can_be_pickled():
    layer, x = LAYERS["options"](), random(7, 3, 5)
    model = recurra.Model.from_torch(layer)
    before = model(x)[0]
    layer.weight_hh_l0.data.zero_()
    assert np.array_equal(model(x)[0], before)
    assert np.array_equal(pickle.loads(pickle.dumps(model))(x)[0], before)


def test_lengths_and_batch_first_follow_pytorch():
    layer, x, lengths = torch.nn.GRU(5, 19, bidirectional=True, batch_first=True), random(3, 7, 5), [2, 7, 4]
    y, state = layer(pack_padded_sequence(torch.from_numpy(x), lengths, batch_first=True, enforce_sorted=False))
    expected = pad_packed_sequence(y, batch_first=True)[0], state
    assert_close(recurra.Model.from_torch(layer)(x, lengths=lengths, batch_first=True), expected)


def unaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape)


@pytest.mark.parametrize(
    "form", [np.float64, np.asfortranarray, np.ndarray.tolist, torch.from_numpy, unaligned, lambda x: x.astype(">f4")]
)
def test_any_form_of_the_same_numbers_gives_the_same_result(form):
    model, x = recurra.Model.from_torch(torch.nn.GRU(5, 19)), random(2, 3, 5)
    y, state = model(x)
    assert np.array_equal(model(form(x), form(state))[0], model(x, state)[0])
    assert np.array_equal(model.stream(3).step(form(x[0])), y[0])


def test_an_empty_batch_gives_empty_results():
    model = recurra.Model.from_torch(LAYERS["lstm"]())
    assert [part.shape for part in flat(model(random(4, 0, 5)))] == [(4, 0, 19), (2, 0, 19), (2, 0, 19)]
    assert model.stream(0).step(random(0, 5)).shape == (0, 19)


@pytest.mark.parametrize("kind", ["lstm", "gru", "relu"])
def test_a_stream_equals_the_whole_sequence_and_its_state_can_be_kept_set_and_reset(kind):
    model, x = recurra.Model.from_torch(LAYERS[kind]()), random(8, 3, 5)
    (y, last), stream = model(x), model.stream(batch=3)
    first = [stream.step(each) for each in x[:5]]
    kept = stream.state
    assert np.array_equal([*first, *map(stream.step, x[5:])], y)
    assert np.array_equal(flat(stream.state), flat(last))
    stream.state = kept
    assert np.array_equal(stream.step(x[5]), y[5])
    stream.reset()
    assert np.array_equal(stream.step(x[0]), y[0])


@pytest.mark.parametrize("batch", [1, 3, 40])
def test_a_stream_takes_frames_in_any_groups(batch):
    model, x = recurra.Model.from_torch(LAYERS["lstm"]()), random(60, batch, 5)
    stream = model.stream(batch)
    assert np.array_equal(np.concatenate([*map(stream.run, np.split(x, [0, 1, 3, 3, 10, 21]))]), model(x)[0])
    assert np.array_equal(stream.state, model(x)[1])


def test_a_reset_restarts_only_the_sequences_named():
    model, x = recurra.Model.from_torch(torch.nn.LSTM(5, 19, 2, proj_size=7)), random(6, 4, 5)
    stream, expected = model.stream(4), model(x)[0][3:]
    expected[:, [0, 3]] = model(x[3:])[0][:, [0, 3]]
    stream.run(x[:3])
    with pytest.raises(ValueError, match="no sequence -1"):
        stream.reset([1, -1])
    stream.reset([])
    stream.reset(sequences=np.array([3, 0, 3]))
    assert np.array_equal(stream.run(x[3:]), expected)


@pytest.mark.parametrize("kind", ["projected", "gru"])
def test_zero_steps_give_no_output_and_pass_the_state_through(kind):
    model = recurra.Model.from_torch(LAYERS[kind]())
    _, state = model(random(2, 3, 5))
    y, after = model(random(3, 0, 5), state, lengths=[0, 0, 0], batch_first=True)
    assert y.shape == (3, 0, model.output_size)
    assert_close(after, state, bound=0)
    assert not np.shares_memory(flat(after)[0], flat(state)[0])
    assert_close(model(random(0, 3, 5))[1], [0 * part for part in flat(state)], bound=0)


@pytest.mark.filterwarnings("error")
def test_a_model_of_a_batch_first_layer_warns_until_the_layout_is_named(tmp_path):
    model, x = recurra.Model.from_torch(torch.nn.GRU(5, 19, batch_first=True)), random(3, 3, 5)
    model.save(tmp_path / "x")
    for each in model, pickle.loads(pickle.dumps(model)), recurra.Model.load(tmp_path / "x"):
        with pytest.warns(UserWarning, match="pass batch_first=True") as warned:
            y, _ = each(x)
        assert warned[0].filename == __file__
        assert np.array_equal(each(x, batch_first=False)[0], y)
        assert np.array_equal(each(x.swapaxes(0, 1), batch_first=True)[0].swapaxes(0, 1), y)


def test_threads_share_a_model():
    model, x = recurra.Model.from_torch(torch.nn.LSTM(5, 64)), random(8, 200, 2, 5)

    def serve(sequence):
        return np.array_equal([*map(model.stream(2).step, sequence)], model(sequence)[0])

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(serve, x))


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda model: model(random(7, 5)), ValueError, r"shape \(7, 5\); this model needs \(steps, batch, 5\)"),
        (lambda model: model(random(0, 1, 5), lengths=[1]), ValueError, "x has no steps"),
        (lambda model: model(random(1, 1, 5) * 1j), TypeError, "x holds complex64"),
        (lambda model: model(random(1, 1, 5), random(2, 1, 19)), TypeError, "pair of arrays"),
        (lambda model: model(random(1, 1, 5), [random(2, 1, 19), random(1, 2, 19)]), ValueError, r"c has shape \(1, 2"),
        (lambda model: model(random(1, 1, 5), lengths=[2]), ValueError, r"lengths\[0\] is 2"),
        (lambda model: model(random(1, 1, 5), lengths=[1.0]), TypeError, "lengths holds float64"),
        (lambda model: model(random(1, 1, 5), lengths=[1, 1]), ValueError, r"lengths has shape \(2,\)"),
        (lambda model: model(random(1, 1, 5), threads=0), ValueError, "threads is 0"),
        (lambda model: model.stream(-1), ValueError, "batch is -1"),
        (lambda model: model.stream().step(random(5)), ValueError, r"needs \(1, 5\)"),
        (lambda model: model.stream(2).run(random(2, 5)), ValueError, r"needs \(steps, 2, 5\)"),
        (lambda model: model.stream(2).reset([0, 2]), ValueError, "no sequence 2; this stream has 2"),
        (lambda model: model.stream(2).reset([True, False]), TypeError, "sequences holds bool"),
        (lambda model: model.from_torch(torch.nn.GRU(1, 999)).stream(2**31 - 1), MemoryError, "needs .* MiB"),
        (lambda model: model.from_torch(torch.nn.GRU(1, 1), prefix="a"), TypeError, "for a state dict"),
        (lambda model: model.from_torch(LAYERS["tanh"]()).stream(), ValueError, "both directions"),
        (lambda model: model.from_torch(torch.nn.GRU(1, 1).double()), ValueError, "weight_ih_l0 holds float64"),
        (lambda model: model.from_torch(torch.nn.ModuleDict({"rnn": torch.nn.GRU(1, 1)})), TypeError, "modules: 'rnn'"),
        (lambda model: recurra.Model("x.safetensors"), TypeError, "Model.load"),
    ],
)
def test_a_mistake_is_named(call, error, cause):
    with pytest.raises(error, match=cause):
        call(recurra.Model.from_torch(LAYERS["lstm"]()))


def printed_by(program, *words):
    environment = os.environ | {"PYTHONPATH": str(Path(recurra.__file__).parents[1])}
    return subprocess.check_output([sys.executable, "-c", program, *words], env=environment, text=True).strip()


def test_a_saved_model_is_served_on_several_threads_without_pytorch_onnx_or_openmp(tmp_path):
    model = recurra.Model.from_torch(torch.nn.LSTM(5, 99))
    model.save(tmp_path / "x.safetensors")
    torch.save({}, tmp_path / "x.pt")
    program = """
import sys; sys.modules['torch'] = sys.modules['onnx'] = None; import numpy, recurra
print(recurra.Model.load(sys.argv[1] + '/x.safetensors')(numpy.ones((99, 8, 5)), threads=2)[0][-1].tolist())
print('libgomp' in open('/proc/self/maps').read())
try: recurra.Model.load(sys.argv[1] + '/x.pt')
except ValueError as error: print(error)
"""
    served, has_openmp, refusal = printed_by(program, tmp_path).splitlines()
    assert (served, has_openmp) == (str(model(np.ones((99, 8, 5)), threads=2)[0][-1].tolist()), "False")
    assert "pip install torch" in refusal


def test_a_child_that_first_loads_the_engine_after_a_fork_serves_on_several_threads():
    program = """
import os, signal, torch
torch.set_num_threads(2)
torch.randn(1000, 1000).exp()  # starts OpenMP's threads
weights, x = {name: value.numpy() for name, value in torch.nn.LSTM(9, 64).state_dict().items()}, [[[1] * 9] * 8] * 99
child = os.fork()
signal.alarm(60)
import recurra
if child: os.wait()
print(recurra.Model.from_torch(weights)(x, threads=2)[0].sum(), flush=True)
os._exit(0)
"""
    in_child, in_parent = printed_by(program).splitlines()
    assert in_child == in_parent


def test_pytorchs_threads_are_shared_even_if_it_is_imported_later():
    program = """
import os, recurra._core, torch
torch.set_num_threads(2)
torch.randn(1000, 1000).exp()
before = len(os.listdir('/proc/self/task'))
recurra.Model.from_torch(torch.nn.LSTM(9, 64))(torch.ones(99, 8, 9), threads=2)
print(len(os.listdir('/proc/self/task')) - before)
"""
    assert printed_by(program) == "0"
