import torch
from torch.nn.functional import normalize

from graphrec import Events
from graphrec.models.graph.directau import DirectAU
from graphrec.training import Encoded, PositiveSampler


def test_its_loss_is_the_papers(shop):
    events = Events.from_ids(shop["user"], shop["item"])
    model = DirectAU(DirectAU.Settings(gamma=1.7, batch_size=60, group_size=20), events)
    batch = next(model.sampler(events).epoch(torch.Generator().manual_seed(0)))
    table = torch.randn(model.num_nodes, 5, generator=torch.Generator().manual_seed(1))

    def uniformity(x):
        return torch.pdist(x).square().mul(-2).exp().mean().log()

    expected, unit = [], normalize(table.double())
    for users, items in zip(batch.users, batch.positives + model.num_users, strict=True):
        u, i = unit[users], unit[items]
        spread = (uniformity(u) + uniformity(i)) / 2
        expected.append((u - i).norm(dim=1).square().mean() + 1.7 * spread)
    found = model.loss(batch, Encoded(table, model.num_users))
    assert len(expected) == 3
    torch.testing.assert_close(found.double(), torch.stack(expected).mean(), atol=1e-5, rtol=0)


def test_an_epoch_of_positives_has_every_pair_in_full_groups(shop):
    graph = Events.from_ids(shop["user"], shop["item"]).graph()
    sampler = PositiveSampler(graph, batch_size=500, group_size=64)
    batches = list(sampler.epoch(torch.Generator().manual_seed(0)))
    assert [batch.users.shape for batch in batches] == [(8, 64)] * sampler.steps
    pairs = torch.cat([torch.stack([b.users, b.positives]).flatten(1) for b in batches], 1)
    assert torch.equal(pairs.unique(dim=1), graph.pairs)
