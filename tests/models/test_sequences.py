"""SR-GNN and SASRec against dense float64 formulas, with their sampler and their loss."""

from collections import Counter
from itertools import pairwise

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import layer_norm

import graphrec
from graphrec.nn import SRGNNConv
from graphrec.training import Sequences, SequenceSampler
from helpers import build, events, fit_context, read
from small_logs import steps

ROWS = read(steps()[["user", "item"]]).rows
SESSIONS = [[3, 1, 3, 3, 2, 1], [4], [0, 5, 0], [2, 6, 7, 8, 1]]
SEQUENCES = Sequences(
    torch.cat([*map(torch.tensor, SESSIONS)]), torch.tensor([*map(len, SESSIONS)])
)
QUICK = {"dim": 32, "lr": 0.02, "init_hops": 0, "epochs": 15, "patience": 0, "refit": False}
PREFIXES = [session[:end] for session in SESSIONS for end in range(1, len(session) + 1)]


def with_random_weights(name, **settings):
    model = build(name, ROWS, dim=6, **settings).double().eval()
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.5)
    return model


def gated_step(conv, x, links):
    """`links[j, i]` weighs the edge from j to i."""
    incoming = (links.T / links.sum(0).unsqueeze(1)).nan_to_num() @ conv.lin_in(x)
    outgoing = (links / links.sum(1, keepdim=True)).nan_to_num() @ conv.lin_out(x)
    cell = conv.cell
    heard = (torch.cat([incoming, outgoing], 1) @ cell.weight_ih.T + cell.bias_ih).chunk(3, 1)
    own = (x @ cell.weight_hh.T + cell.bias_hh).chunk(3, 1)
    reset, keep = (heard[0] + own[0]).sigmoid(), (heard[1] + own[1]).sigmoid()
    return keep * x + (1 - keep) * (heard[2] + reset * own[2]).tanh()


@pytest.mark.parametrize("as_matrix", [False, True])
def test_the_layer_is_its_dense_formula(as_matrix):
    torch.manual_seed(0)
    conv, x = SRGNNConv(3).double(), torch.randn(6, 3).double().requires_grad_()
    links = torch.rand(6, 6).double() * (torch.rand(6, 6) < 0.4)
    links[-1], links[:, -1] = 0, 0
    edges, weights = links.nonzero().T, links[links > 0].requires_grad_()
    found = conv(x, links.T.to_sparse_csr()) if as_matrix else conv(x, edges, weights)
    torch.testing.assert_close(found, gated_step(conv, x, links))
    assert torch.autograd.gradcheck(lambda x, weights: conv(x, edges, weights), (x, weights))


def test_the_layer_refuses_states_of_another_width():
    with pytest.raises(graphrec.UsageError, match=r"\(nodes, 3\)"):
        SRGNNConv(3)(torch.randn(2, 4), torch.tensor([[0], [1]]))


def srgnn_formula(model, session):
    nodes = sorted(set(session))
    links = torch.zeros(len(nodes), len(nodes), dtype=torch.float64)
    for one, other in pairwise(session):
        links[nodes.index(one), nodes.index(other)] = 1
    states = model.embedding[nodes]
    for _ in range(model.settings.hops):
        states = gated_step(model.conv, states, links)
    each = states[[nodes.index(item) for item in session]]
    attention = model.attention((model.of_last(each[-1]) + model.of_each(each)).sigmoid())
    return model.join(torch.cat([(attention * each).sum(0), each[-1]]))


@pytest.mark.parametrize("hops", [1, 2])
def test_srgnn_gives_each_prefix_its_dense_formula(hops):
    model = with_random_weights("srgnn", hops=hops)
    found = model.encode(model.embedding[SEQUENCES.items], SEQUENCES, SEQUENCES.events)
    torch.testing.assert_close(found, torch.stack([srgnn_formula(model, p) for p in PREFIXES]))


def test_srgnn_trains_through_its_layer():
    model, messages = build("srgnn", ROWS, dim=4, epochs=1), []
    model.conv.register_message_forward_hook(lambda layer, *_: messages.append(layer.training))
    model.fit(ROWS, fit_context())
    assert any(messages)


def sasrec_formula(model, session):
    dim, heads, length = model.settings.dim, model.settings.heads, len(session)
    x = model.embedding[session] * dim**0.5 + model.positions[:length].flip(0)
    is_future = torch.ones(length, length).triu(1).bool()

    def normed(norm, x):
        return layer_norm(x, (dim,), norm.weight, norm.bias)

    for block in model.blocks:
        tables = block.query_key_value(normed(block.attention_norm, x)).chunk(3, 1)
        mixed = []
        for query, key, value in zip(*(table.chunk(heads, 1) for table in tables), strict=True):
            logits = (query @ key.T / (dim / heads) ** 0.5).masked_fill(is_future, -torch.inf)
            mixed.append(logits.softmax(1) @ value)
        x = x + torch.cat(mixed, 1)
        x = x + block.output(block.hidden(normed(block.network_norm, x)).relu())
    return normed(model.norm, x)


@pytest.mark.parametrize(("hops", "heads"), [(1, 1), (2, 3)])
def test_sasrec_gives_each_event_its_dense_formula(hops, heads):
    model = with_random_weights("sasrec", hops=hops, heads=heads)
    found = model.encode(model.embedding[SEQUENCES.items], SEQUENCES, SEQUENCES.events)
    torch.testing.assert_close(found, torch.cat([sasrec_formula(model, s) for s in SESSIONS]))


def test_sasrec_refuses_heads_that_do_not_divide_its_width():
    with pytest.raises(graphrec.UsageError, match="multiple of heads"):
        graphrec.train("sasrec", steps(), dim=8, heads=3)


@given(st.lists(st.tuples(*[st.integers(0, 5)] * 3), min_size=8, max_size=40), st.integers(1, 6))
def test_an_epoch_foresees_each_event_but_a_users_first_once(log, max_length):
    users, items, times = zip(*log, strict=True)
    rows = graphrec.Events.from_ids(users, items, time=torch.tensor(times))
    expected = Counter()
    for user in range(len(rows.users)):
        own = sorted((rows.user == user).nonzero().flatten().tolist(), key=times.__getitem__)
        expected.update(pairwise(rows.item[own].tolist()))

    found, sampler = Counter(), SequenceSampler(rows, 7, max_length, negatives=3)
    for batch in sampler.epoch(torch.Generator().manual_seed(0)):
        sequences = batch.sequences
        assert 1 <= sequences.lengths.min() <= sequences.lengths.max() <= max_length
        inner = sequences.events[sequences.steps_back > 0]
        assert torch.equal(batch.positives[inner], sequences.items[inner + 1])
        found.update(zip(sequences.items.tolist(), batch.positives.tolist(), strict=True))
    assert found == expected


def test_a_log_with_no_order_is_refused():
    with pytest.raises(graphrec.GraphrecError, match="No user has two events"):
        SequenceSampler(events("a:x b:y"), 8, 5, 3)


@pytest.mark.parametrize("repeats", [False, True])
def test_with_all_items_as_negatives_the_loss_is_the_full_softmax(repeats):
    model = with_random_weights("sasrec", batch_size=9999)
    model._repeats = repeats
    (batch,) = model.sampler(ROWS).epoch(torch.Generator())
    sequences = batch.sequences
    vectors = model.encode(model.embedding[sequences.items], sequences, sequences.events)
    logits = vectors @ model.embedding.T
    for event, answer in enumerate(batch.positives):
        earlier = sequences.items[sequences.starts[sequences.rows[event]] : event + 1]
        if not repeats:
            logits[event, earlier[earlier != answer]] = -torch.inf
    expected = torch.nn.functional.cross_entropy(logits, batch.positives)
    torch.testing.assert_close(model.loss_and_uses(batch, torch.float64)[0], expected)


def test_drawn_negatives_stand_for_all_items_without_bias():
    sampler, generator = SequenceSampler(ROWS, 20, 5, negatives=15), torch.Generator()
    counts = torch.zeros(len(ROWS.items))
    batches = [batch for _ in range(40) for batch in sampler.epoch(generator.manual_seed(_))]
    for batch in batches:
        counts[batch.candidates] += 1 / batch.chances / len(batches)
    assert counts.mean() == pytest.approx(1, abs=0.03)
    assert (counts - 1).abs().max() < 0.4


@pytest.mark.parametrize("name", ["srgnn", "sasrec"])
def test_it_learns_what_comes_next_and_reads_a_history_in_order(name):
    log = steps(2000)[["user", "item"]]
    graphrec.train(name, log, split="last", k=1, out="run", **QUICK)
    run = graphrec.load("run")
    assert run.metrics["hr@1"] > 0.3 > 5 * run.report["baselines"]["popularity"]["hr@1"]

    def lead(n, history):
        scores = run.recommend(history=history, k=200).set_index("item")["score"]
        return scores[f"i{n + 1}"] - scores[f"i{n + 6}"]

    follows_the_last = [
        lead(n, [f"i{n + 5}", f"i{n}"]) > 0 > lead(n, [f"i{n}", f"i{n + 5}"])
        for n in range(30, 90, 3)
    ]
    assert sum(follows_the_last) > 0.7 * len(follows_the_last)
