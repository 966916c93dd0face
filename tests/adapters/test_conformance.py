"""The promises that every adapter keeps on every family."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import safetensors.torch
import torch
from skimage import data
from tiny_backbones import FAMILIES, save_tiny_backbone

from budwood.adapters import ADAPTERS
from budwood.backbones import load_backbone, mixed_precision
from budwood.errors import ModelError

CPU = torch.device("cpu")
# 32 crops of a real photograph.
PIXELS = torch.from_numpy(data.astronaut()[::2, ::4].copy()).unfold(0, 32, 32).unfold(1, 32, 32)
PIXELS = PIXELS.flatten(0, 1)
# mask-rkr behaves in two ways: as a model's first such task, and over that task's base.
CASES = [(name, False) for name in ADAPTERS] + [("mask-rkr", True)]


@pytest.fixture(scope="module", params=FAMILIES)
def backbone(request, tmp_path_factory):
    folder = save_tiny_backbone(request.param, tmp_path_factory.mktemp(request.param))
    return load_backbone(str(folder), 32, CPU)


@pytest.fixture(params=CASES, ids=lambda case: case[0] + " over a base" * case[1])
def case(request, backbone):
    name, has_base = request.param
    base = trained(Case(name, backbone, None)).new_base() if has_base else None
    return Case(name, backbone, base)


class Case:
    def __init__(self, name, backbone, base):
        self.name, self.backbone, self.base = name, backbone, base

    def fresh(self, seed=0, rank=None):
        generator = torch.Generator().manual_seed(seed)
        return ADAPTERS[self.name](self.backbone, rank=rank, generator=generator, base=self.base)

    def reloaded(self, adapter):
        tensors = safetensors.torch.load(safetensors.torch.save(adapter.pack()))
        return type(adapter).unpack(self.backbone, tensors, self.base or adapter.new_base())

    def features(self, adapter, pixels=PIXELS):
        with torch.no_grad():
            return adapter.attach(self.backbone)(pixels)


def loss_of(view, seed=0):
    features = view(PIXELS[:8])
    targets = torch.randn(features.shape, generator=torch.Generator().manual_seed(seed))
    return (features - targets.to(features.device)).square().mean()


def trained(case, seed=0, rank=None):
    """An adapter after two steps that are large enough to flip masks and signs."""
    adapter = case.fresh(seed, rank).train()
    if parameters := list(adapter.parameters()):
        optimiser = torch.optim.Adam(parameters, lr=0.01)
        for _ in range(2):
            optimiser.zero_grad()
            loss_of(adapter.attach(case.backbone), seed).backward()
            optimiser.step()
    return adapter.eval()


def test_it_starts_from_the_function_it_should(case):
    start, features = case.backbone(PIXELS), case.features(case.fresh().eval())
    if case.base:  # in training mode, because a base holds no BatchNorm statistics
        start = case.features(trained(Case(case.name, case.backbone, None)).train())
        features = case.features(case.fresh().train())
    if case.name == "sign-rkr":  # a sign is never zero, so it can only start nearby
        assert torch.cosine_similarity(features, start).min() > 0.95
    else:
        torch.testing.assert_close(features, start, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("bfloat16", [False, True])
def test_every_parameter_gets_a_gradient(case, bfloat16):
    adapter = trained(case).train()
    adapter.zero_grad()
    with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
        loss = loss_of(adapter.attach(case.backbone))
    assert loss.requires_grad == (case.name != "head")
    if loss.requires_grad:
        loss.backward()
    for name, parameter in adapter.named_parameters():
        assert parameter.grad.isfinite().all(), name
        # Softmax ignores a bias on the keys.
        assert parameter.grad.any() or name.endswith("twin.bias"), name


def test_parameter_groups_hold_each_parameter_once(case):
    adapter = case.fresh()
    grouped = [p for group in adapter.parameter_groups() for p in group["params"]]
    assert sorted(map(id, grouped)) == sorted(map(id, adapter.parameters()))


def test_training_changes_the_task_and_never_the_backbone(case):
    before = {key: tensor.clone() for key, tensor in case.backbone.state_dict().items()}
    modules, plain = list(case.backbone.modules()), case.backbone(PIXELS)
    start, end = case.features(case.fresh().eval()), case.features(trained(case))
    assert torch.equal(start, end) == (case.name == "head")
    torch.testing.assert_close(case.backbone.state_dict(), before, atol=0, rtol=0)
    assert list(case.backbone.modules()) == modules
    assert torch.equal(case.backbone(PIXELS), plain)


def test_only_a_training_adapter_moves_its_statistics(case):
    adapter = case.fresh().eval()
    start = case.features(adapter)
    with torch.no_grad():
        adapter.attach(case.backbone).train()(PIXELS)
    assert torch.equal(case.features(adapter), start)
    case.features(adapter.train(), PIXELS[:1])
    keeps_its_own = case.backbone.batch_norms("all") and case.name in ("rkr", "mask-rkr", "full")
    assert torch.equal(case.features(adapter.eval()), start) != bool(keeps_its_own)


def test_sign_rkr_is_read_with_the_statistics_that_it_had_in_format_1(tmp_path, monkeypatch):
    backbone = load_backbone(save_tiny_backbone("resnet", tmp_path), 32, torch.device("cpu"))
    case = Case("sign-rkr", backbone, None)
    with monkeypatch.context() as patch:
        patch.setattr(ADAPTERS["sign-rkr"], "own_statistics", True)
        old = trained(case)
    assert old.statistics
    assert torch.equal(case.features(case.reloaded(old)), case.features(old))


def test_it_stays_within_its_reach(case):
    adapter = trained(case)
    hidden = adapter.attach(case.backbone).shared(PIXELS)
    assert torch.equal(hidden, case.backbone.shared(PIXELS)) == (adapter.reach == "later")


@pytest.mark.parametrize("rank", [None, 5])
def test_unpacking_gives_the_same_bits(case, rank):
    adapter = trained(case, rank=rank)
    reloaded = case.reloaded(adapter)
    assert not any(module.training for module in reloaded.modules())
    for pixels in (PIXELS, PIXELS[:1]):
        assert torch.equal(case.features(reloaded, pixels), case.features(adapter, pixels))
    torch.testing.assert_close(reloaded.pack(), adapter.pack(), atol=0, rtol=0)


def test_tensors_that_do_not_fit_are_refused(case):
    adapter = trained(case)
    packed, base = adapter.pack(), case.base or adapter.new_base()
    damaged = [packed | {"stranger": torch.zeros(1)}]
    for key, tensor in packed.items():
        wrong = (tensor[:-1], tensor.repeat(2), tensor.double(), tensor[None])
        damaged += [packed | {key: other} for other in wrong]
    if "rank" in packed:
        damaged += [packed | {"rank": packed["rank"] * factor} for factor in (0, -1, 2, 10**8)]
    for tensors in damaged:
        with pytest.raises(ModelError):
            type(adapter).unpack(case.backbone, tensors, base)


def test_the_seed_alone_decides_how_it_starts(case):
    state = torch.get_rng_state()
    torch.testing.assert_close(case.fresh().state_dict(), case.fresh().state_dict(), atol=0, rtol=0)
    assert torch.equal(torch.get_rng_state(), state)


def test_large_batches_small_batches_and_training_agree(case):
    """Large batches fold low-rank terms into the weights; with gradients nothing is folded."""
    adapter = trained(case)
    folded = case.features(adapter)
    close = {"atol": 2e-5, "rtol": 2e-5}
    torch.testing.assert_close(case.features(adapter, PIXELS[:1]), folded[:1], **close)
    torch.testing.assert_close(adapter.attach(case.backbone)(PIXELS), folded, **close)


def test_threads_run_different_tasks_at_once(case):
    views = [case.backbone, *(trained(case, seed).attach(case.backbone) for seed in (1, 2))]
    run = torch.no_grad()(lambda view: view(PIXELS[:4]))
    expected = [run(view) for view in views]
    with ThreadPoolExecutor(3) as pool:
        torch.testing.assert_close(list(pool.map(run, views * 4)), expected * 4, atol=0, rtol=0)


def test_only_full_costs_a_backbone_of_memory(case):
    def storages(module):
        tensors = [*module.parameters(), *module.buffers()]
        return {t.untyped_storage().data_ptr(): t.untyped_storage().nbytes() for t in tensors}

    view = case.reloaded(trained(case)).attach(case.backbone)
    view(PIXELS)
    frozen = storages(case.backbone)
    own = sum(size for address, size in storages(view).items() if address not in frozen)
    assert (own > sum(frozen.values()) / 2) == (case.name == "full")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA card")
def test_it_trains_on_cuda_and_unpacks_anywhere(case):
    cuda = torch.device("cuda")
    on_card = Case(case.name, load_backbone(case.backbone.name, 32, cuda), case.base)
    adapter = trained(on_card)
    features = on_card.features(adapter)
    assert torch.equal(on_card.features(on_card.reloaded(adapter)), features)
    on_cpu = case.features(case.reloaded(adapter))
    torch.testing.assert_close(on_cpu, features.cpu(), atol=1e-4, rtol=1e-4)
    with mixed_precision(cuda):
        assert loss_of(adapter.train().attach(on_card.backbone)).isfinite()
