import math

import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits, margin_ranking_loss, mse_loss

from graphrec.errors import UsageError
from graphrec.nn import bpr_loss, contrastive_loss, hinge_loss, log_loss, softmax_loss, squared_loss

every_loss = pytest.mark.parametrize(
    "loss", [bpr_loss, hinge_loss, log_loss, softmax_loss, squared_loss]
)


def test_bpr_is_finite_for_a_huge_gap():
    assert bpr_loss(torch.tensor([0.0]), torch.tensor([[200.0]])) == 200


@pytest.mark.parametrize("loss", [bpr_loss, log_loss])
@pytest.mark.parametrize("shape", [(1, 1), (7, 3), (4096, 8)])
def test_zero_scores_give_ln_2_at_any_batch_size(loss, shape):
    assert loss(torch.zeros(shape[0]), torch.zeros(shape)) == pytest.approx(math.log(2))


def test_the_losses_equal_their_formulas():
    torch.manual_seed(0)
    positive, negative = torch.randn(5).double(), torch.randn(5, 3).double()
    gaps = positive.unsqueeze(1) - negative
    torch.testing.assert_close(bpr_loss(positive, negative), -gaps.sigmoid().log().mean())
    logits, labels = torch.cat([positive, negative.flatten()]), (torch.arange(20) < 5).double()
    expected = binary_cross_entropy_with_logits(logits, labels)
    torch.testing.assert_close(log_loss(positive, negative), expected)


@pytest.mark.parametrize("loss", [bpr_loss, log_loss, hinge_loss, squared_loss])
def test_masked_negatives_add_no_loss_and_no_gradient(loss):
    positive = torch.tensor([1.0, 2.0], requires_grad=True)
    negative = torch.tensor([[0.5, -math.inf], [-math.inf, -math.inf]], requires_grad=True)
    value = loss(positive, negative)
    value.backward()
    assert value == loss(torch.tensor([1.0]), torch.tensor([[0.5]]))
    assert positive.grad[1] == 0
    assert negative.grad.flatten()[1:].tolist() == [0, 0, 0]
    assert loss(positive[1:], negative[1:]) == 0


@pytest.mark.parametrize("loss", [bpr_loss, log_loss])
def test_one_negative_each_may_come_without_its_dimension(loss):
    positive, negative = torch.tensor([1.0, -2.0]), torch.tensor([0.5, 3.0])
    assert loss(positive, negative) == loss(positive, negative.unsqueeze(1))


def test_hinge_squared_and_weighted_log_losses_equal_torchs():
    torch.manual_seed(0)
    positive, negative = torch.randn(5).double(), torch.randn(5, 3).double()
    pairs = (positive.repeat_interleave(3), negative.flatten(), torch.ones(15))
    torch.testing.assert_close(hinge_loss(positive, negative), margin_ranking_loss(*pairs, 1.0))

    scores, labels = torch.cat([positive, negative.flatten()]), (torch.arange(20) < 5).double()
    torch.testing.assert_close(squared_loss(positive, negative), mse_loss(scores, labels))
    weights = labels + (1 - labels) / 4
    total = binary_cross_entropy_with_logits(scores, labels, weights, reduction="sum")
    torch.testing.assert_close(log_loss(positive, negative, 0.25), total / weights.sum())


@every_loss
@pytest.mark.parametrize(
    ("positive", "negative"),
    [((4,), (3, 4)), ((4,), (10,)), ((4,), (2, 2)), ((4,), ()), ((2, 3), (3, 2)), ((2, 3), (6, 5))],
)
def test_negatives_that_do_not_line_up_with_the_positives_are_refused(loss, positive, negative):
    with pytest.raises(UsageError, match="must start with"):
        loss(torch.zeros(positive), torch.zeros(negative))


@every_loss
def test_shapes_that_leave_no_doubt_give_the_same_loss(loss):
    torch.manual_seed(0)
    positive, negative = torch.randn(4), torch.randn(4, 6)
    for shapes in [((4, 1), (4, 6)), ((4,), (4, 2, 3)), ((2, 2), (2, 2, 6)), ((1, 4), (4, 6))]:
        actual = loss(positive.view(shapes[0]), negative.view(shapes[1]))
        torch.testing.assert_close(actual, loss(positive, negative))
    assert loss(positive[:0], negative[:0]) == 0


@pytest.mark.parametrize("shape", [(3,), (1, 3), (3, 2)])
def test_a_contrastive_mask_needs_a_value_for_each_row(shape):
    views = torch.ones(2, 3, 4)
    with pytest.raises(UsageError, match="'mask'"):
        contrastive_loss(views, views, mask=torch.ones(shape).bool())


@every_loss
def test_a_flat_list_holds_each_positives_negatives_in_turn(loss):
    positive, negative = torch.arange(4.0), torch.arange(12.0).view(4, 3).cos()
    assert loss(positive, negative.flatten()) == loss(positive, negative)
