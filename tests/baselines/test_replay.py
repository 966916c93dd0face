import pytest
import torch

from budwood.baselines.base import Setting
from budwood.baselines.er import ExperienceReplay
from budwood.baselines.finetune import Finetune
from budwood.baselines.parts.classifier import GrowingHead, protocol_network
from budwood.baselines.parts.memories import Reservoir


def reservoir_of(stream_length, capacity, generator):
    """Each image's pixel and target are its place in the stream."""
    memory = Reservoir(Setting(image_size=1, channels=1, memory_size=capacity), generator)
    for places in torch.arange(stream_length).split(10):
        memory.add(places.byte().view(-1, 1, 1, 1), places)
    return memory


def test_reservoir_keeps_every_image_equally_often():
    generator = torch.Generator().manual_seed(0)
    kept = torch.cat([reservoir_of(20, 3, generator).targets for _ in range(3000)])
    # The standard error is 0.0065; drawing from one image too few would move some by 0.05.
    assert (kept.bincount() / 3000 - 3 / 20).abs().max() < 0.025


def test_reservoir_draws_different_stored_images_with_their_targets():
    memory = reservoir_of(6, 50, torch.Generator().manual_seed(0))
    pixels, targets = memory.draw(10)
    assert sorted(targets.tolist()) == list(range(6))
    assert pixels.flatten().tolist() == targets.tolist()


def test_replay_remembers_what_finetuning_forgets(digits, teach, accuracy):
    def first_task_after_second(method):
        learner = method(Setting(image_size=8, channels=1, memory_size=100, learning_rate=0.1))
        for task in ("01", "23"):
            for _ in range(3):  # there are too few of these digits for one pass to teach much
                teach(learner, *digits(task))
        return accuracy(learner, *digits("01", test=True))

    assert first_task_after_second(Finetune) < 0.2
    assert first_task_after_second(ExperienceReplay) > 0.7


def test_head_keeps_its_other_rows_as_classes_come_and_go():
    head, features = GrowingHead(4), torch.eye(4)
    head.grow_to(2)
    head.load_state_dict({"weight": torch.arange(8.0).view(2, 4), "bias": torch.tensor([1.0, 2])})
    before = head(features)
    head.grow_to(3)
    head.remove(0)
    assert torch.equal(head(features), torch.stack([before[:, 1], torch.zeros(4)], dim=1))


def test_a_new_class_sends_the_network_a_gradient_from_its_first_batch():
    learner = Finetune(Setting(8, channels=1))
    before = learner.classifier.network[1].weight.clone()
    learner.observe(torch.full((2, 3, 8, 8), 200, dtype=torch.uint8), ["a", "b"])
    assert not torch.equal(learner.classifier.network[1].weight, before)
    assert learner.classifier.head.weight.std().item() == pytest.approx(400**-0.5 / 3**0.5, rel=0.1)


def test_networks_have_the_protocols_sizes():
    def parameters(setting):
        return sum(weight.numel() for weight in protocol_network(setting).parameters())

    assert parameters(Setting(28, channels=1)) == 785 * 400 + 401 * 400
    # With a ten-class head, the reduced ResNet-18 of the online protocols has 1,094,750.
    assert parameters(Setting(32, network="resnet")) == 1_094_750 - 161 * 10
