"""The same work, done by other libraries. Each is imported only when used."""

import sys

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn

from budwood.config import DEFAULT_BACKBONE

WIDTH, DEPTH, TOKENS = 384, 12, 257
BATCH = 8  # as ours at this size


def dinov2():
    from transformers import AutoModel

    return AutoModel.from_pretrained(DEFAULT_BACKBONE).eval()


def transformers_predictor():
    from transformers import AutoImageProcessor

    processor = AutoImageProcessor.from_pretrained(DEFAULT_BACKBONE)
    network, head = dinov2(), nn.Linear(WIDTH, 10)

    @torch.inference_mode()
    def predict(paths):
        labels = []
        for start in range(0, len(paths), BATCH):
            images = [Image.open(path).convert("RGB") for path in paths[start : start + BATCH]]
            features = network(**processor(images, return_tensors="pt")).pooler_output
            labels += head(features).argmax(dim=1).tolist()
        return labels

    return predict


def bare_products():
    """The linear layers of so many images as bare MatMulInteger, which no 8-bit path can beat."""
    from budwood.engine.graph import Graph
    from budwood.engine.protos import declared

    graph, random = Graph(), np.random.default_rng(0)
    shapes = DEPTH * [*4 * [(WIDTH, WIDTH)], (WIDTH, 4 * WIDTH), (4 * WIDTH, WIDTH)]
    given = {f"x{n}": random.integers(256, size=(TOKENS, n), dtype=np.uint8) for n, _ in shapes}
    corners = {}
    for number, shape in enumerate(shapes):
        weight = random.integers(-63, 64, shape, dtype=np.int8)
        sums = graph.add("MatMulInteger", f"x{shape[0]}", weight)
        corners[number] = graph.add("Slice", sums, [0, 0], [1, 1])  # so that its memory is reused
    run = graph.session([declared(name, x.dtype, x.shape) for name, x in given.items()], corners)
    return lambda images: [run(given) for _ in range(images)]


def in_openvino(file, calibration=None):
    """In float32 on one thread or, given some inputs, in eight bits as NNCF advises for a ViT."""
    sys.modules["openvino_telemetry"] = None  # or else the imports would report themselves
    import openvino

    network = (core := openvino.Core()).read_model(file)
    if calibration is not None:
        import nncf

        inputs, kind = nncf.Dataset(calibration), nncf.ModelType.TRANSFORMER
        network = nncf.quantize(network, inputs, model_type=kind, subset_size=len(calibration))
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    compiled = core.compile_model(network, "CPU", settings)
    return lambda pixels: compiled(pixels)[0]


def with_lora(names, rank, first_block):
    """LoRA on the layers that sign-rkr adapts: every linear one, from `first_block` on."""
    from peft import LoraConfig, get_peft_model

    network = dinov2()
    targets = [
        path
        for path, layer in network.named_modules()
        if isinstance(layer, nn.Linear) and int(path.split(".")[2]) >= first_block
    ]
    config = LoraConfig(r=rank, target_modules=targets, init_lora_weights=False)
    network = get_peft_model(network, config, adapter_name=names[0])
    for name in names[1:]:
        network.add_adapter(name, config)
    return network


def peft_trainer(rank, first_block, classes, precision):
    network, head = with_lora(["task"], rank, first_block).train(), nn.Linear(WIDTH, classes)
    trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
    optimiser = torch.optim.Adam([*trained, *head.parameters()], fused=True)

    def step(pixels, targets):
        with precision():
            features = network(pixel_values=pixels / 255).pooler_output
        optimiser.zero_grad()
        F.cross_entropy(head(features.float()), targets).backward()
        optimiser.step()

    return step


def avalanche_replay(images, targets, setting):
    """Trains the protocol's MLP online, in batches of ten, and returns it."""
    from avalanche.benchmarks import benchmark_from_datasets, split_online_stream
    from avalanche.benchmarks.utils import as_classification_dataset
    from avalanche.models import SimpleMLP
    from avalanche.training import Naive, ReservoirSamplingBuffer
    from avalanche.training.plugins import EvaluationPlugin, ReplayPlugin

    data = torch.utils.data.TensorDataset(images[:, :1] / 255, targets)
    data.targets = targets.tolist()
    stream = benchmark_from_datasets(train=[as_classification_dataset(data)]).train_stream
    network = SimpleMLP(10, 28 * 28, hidden_size=400, hidden_layers=2, drop_rate=0)
    memory = ReservoirSamplingBuffer(setting.memory_size)
    strategy = Naive(
        model=network,
        optimizer=torch.optim.SGD(network.parameters(), lr=setting.learning_rate),
        train_mb_size=10,
        plugins=[ReplayPlugin(setting.memory_size, storage_policy=memory)],
        evaluator=EvaluationPlugin(loggers=[]),
    )
    online = split_online_stream(stream, 10, shuffle=False, access_task_boundaries=False)
    for experience in online:
        strategy.train(experience, num_workers=0, pin_memory=False)
    return network


if __name__ == "__main__":  # the rival of the whole `predict` command
    print(*transformers_predictor()(sys.argv[1:]), sep="\n")
