"""The PyTorch side of each case: a timm backbone, and each network as its paper gives it.

It runs in an environment that has torch and timm, and needs nothing from cdnet.
"""

import csv
import itertools
import os
import time

import timm.optim
import torch
import torch.nn.functional as F
from protocol import answer, median_seconds
from torch import nn
from torchvision import datasets
from torchvision.transforms import v2

GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if GPU else "cpu")
BFLOAT16 = os.environ["PEER_PRECISION"] == "bfloat16"
CALLS_BEFORE_CAPTURE = 3  # These compile the model and make the optimizer's state.
torch.backends.cudnn.benchmark = True
torch.backends.cuda.matmul.allow_tf32 = True


class SelfAttention(nn.Module):
    """Single-head self-attention, whose output is concatenated with its input and projected."""

    def __init__(self, width):
        super().__init__()
        self.phi, self.theta = nn.Linear(width, width // 2), nn.Linear(width, width // 2)
        self.gamma, self.output = nn.Linear(width, width), nn.Linear(2 * width, width)

    def forward(self, x):
        attended = F.scaled_dot_product_attention(self.phi(x), self.theta(x), self.gamma(x))
        return self.output(torch.cat([attended, x], -1))


class MFA(nn.Module):
    """The MFA network of Zuo et al.: attention within and between blocks, and then an LSTM."""

    def __init__(self, backbone, classes):
        super().__init__()
        self.backbone = backbone
        self.reduce = nn.Conv2d(backbone.num_features, 512, 1)
        self.attention = SelfAttention(512)
        self.lstm = nn.LSTM(512, 256, batch_first=True)
        self.classifier = nn.Linear(16 * 256, classes)

    def forward(self, images):
        x = self.reduce(self.backbone.forward_features(images))
        x = F.interpolate(x, (28, 28), mode="bilinear").permute(0, 2, 3, 1)
        blocks = x.reshape(-1, 4, 7, 4, 7, 512).transpose(2, 3).reshape(-1, 49, 512)
        blocks = self.attention(self.attention(blocks).mean(1).reshape(-1, 16, 512))
        return self.classifier(self.lstm(blocks)[0].flatten(1))


class Stage(nn.Module):
    """A convolution, then channel attention, then spatial attention that the guide weights."""

    def __init__(self, inputs, width, guide):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(inputs, width, 3, padding=1),
            nn.ReLU(inplace=True),
            nn.MaxPool2d(2),
            nn.BatchNorm2d(width),
            nn.Dropout(0.25),
        )
        self.refine = nn.Sequential(
            nn.Linear(width, width // 8), nn.ReLU(), nn.Linear(width // 8, width)
        )
        self.log_sharpness = nn.Parameter(torch.zeros(1))
        self.guide = nn.Sequential(
            nn.Conv2d(guide, 16, 1, bias=False), nn.BatchNorm2d(16), nn.ReLU(), nn.Conv2d(16, 2, 1)
        )
        self.gate = nn.Conv2d(2, 1, 7, padding=3)

    def forward(self, x, guide):
        x = self.body(x)
        pixels = x.flatten(2).mT
        shares = (pixels.mT @ pixels * self.log_sharpness.exp() / pixels.shape[1]).softmax(-1)
        focused = (pixels @ shares.mT + pixels) * self.refine(pixels.amax(1, True)).sigmoid()
        x = focused.mT.reshape(x.shape)
        summary = torch.cat([x.mean(1, True), x.amax(1, True)], 1)
        return x * self.gate(summary * self.guide(guide)).sigmoid()


class ChannelSpatial(nn.Module):
    """The network of Natesan et al. Its guide is a frozen VGG16, up to the fourth pooling."""

    def __init__(self, vgg, classes):
        super().__init__()
        layers = vgg.features.requires_grad_(False)
        self.guides = nn.ModuleList([layers[:5], layers[5:10], layers[10:17], layers[17:24]])
        widths = [(3, 32, 64), (32, 64, 128), (64, 64, 256), (64, 128, 512)]
        self.stages = nn.ModuleList(Stage(*each) for each in widths)
        self.classifier = nn.Linear(128, classes)

    def forward(self, images):
        x = guide = images
        for stage, block in zip(self.stages, self.guides, strict=True):
            guide = block(guide)
            x = stage(x, guide)
        return self.classifier(x.mean((2, 3)))


class Lesions(nn.Module):
    """cdnet's lesion model: a light decoder on a backbone's maps at the strides 2 to 16."""

    def __init__(self, backbone):
        super().__init__()
        self.backbone = backbone
        (*skips, deepest), widths = backbone.feature_info.channels(), (64, 32, 16)
        self.levels = nn.ModuleList(
            nn.ModuleList([
                nn.Conv2d(inputs, width, 1, bias=False),
                nn.Conv2d(skip, width, 1, bias=False),
                nn.Sequential(
                    nn.BatchNorm2d(width),
                    nn.ReLU(inplace=True),
                    nn.Conv2d(width, width, 3, padding=1, bias=False),
                    nn.BatchNorm2d(width),
                    nn.ReLU(inplace=True),
                ),
            ])
            for inputs, skip, width in zip((deepest, *widths[:2]), skips[::-1], widths, strict=True)
        )  # fmt: skip
        self.up, self.colour = nn.Conv2d(16, 16, 1, bias=False), nn.Conv2d(3, 16, 1)
        self.enlarge, self.classifier = nn.Upsample(None, 2, "bilinear"), nn.Conv2d(16, 3, 1)

    def forward(self, images):
        *skips, x = self.backbone(images)
        for (up, across, mix), skip in zip(self.levels, skips[::-1], strict=True):
            x = mix(self.enlarge(up(x)) + across(skip))
        return self.classifier((self.enlarge(self.up(x)) + self.colour(images)).relu())


class OnPixels(nn.Module):
    """A network that takes uint8 pixels, so that normalising them is compiled with it."""

    def __init__(self, network, mean, std):
        super().__init__()
        self.network = network
        self.mean = nn.Buffer(torch.tensor(mean).view(3, 1, 1))
        self.std = nn.Buffer(torch.tensor(std).view(3, 1, 1))

    def forward(self, pixels):
        return self.network((pixels / 255 - self.mean) / self.std)


def build(settings, classes):
    """Returns the model that the settings describe, on the device. On a GPU it is compiled."""
    name, pretrained = settings["timm.name"], settings["model.pretrained"]
    if settings["model.head"] == "channel_spatial":
        model = ChannelSpatial(timm.create_model(name, pretrained), classes)
    elif settings["model.head"] == "lesions":
        model = Lesions(
            timm.create_model(name, pretrained, features_only=True, out_indices=range(4))
        )
    elif name.startswith(("vit_", "deit_")):
        size = settings["data.image_size"]
        model = timm.create_model(name, pretrained, num_classes=classes, img_size=size)
    elif settings["model.ssr"]:
        model = MFA(timm.create_model(name, pretrained, num_classes=0), classes)
    else:
        model = timm.create_model(name, pretrained, num_classes=classes)
    if settings["model.head"] == "linear":  # A random classifier would disturb the first steps.
        nn.init.zeros_(model.get_classifier().weight)
    model = OnPixels(model, settings["timm.mean"], settings["timm.std"])
    model = model.to(DEVICE, memory_format=torch.channels_last)
    return torch.compile(model) if GPU else model


def to_device(tensor):
    """Sends labels, or pixels as channels-last uint8, to the device."""
    layout = torch.channels_last if tensor.ndim == 4 else torch.preserve_format
    return tensor.to(DEVICE, non_blocking=True, memory_format=layout)


def forward(model, pixels):
    """Returns the logits."""
    with torch.autocast(DEVICE.type, torch.bfloat16, enabled=BFLOAT16, cache_enabled=False):
        return model(to_device(pixels))


def as_cuda_graph(function):
    """On a GPU, returns a function that replays all of this one's kernels with a single launch."""
    if not GPU:
        return function
    graph, stream, calls, inputs = (
        torch.cuda.CUDAGraph(),
        torch.cuda.Stream(),
        itertools.count(),
        [],
    )

    def run(*tensors):
        if (call := next(calls)) < CALLS_BEFORE_CAPTURE:
            wait()
            with torch.cuda.stream(stream):
                function(*tensors)
            return wait()
        if call == CALLS_BEFORE_CAPTURE:
            inputs.extend(tensor.clone() for tensor in tensors)
            # The loader's thread goes on pinning memory meanwhile.
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                function(*inputs)
        for captured, tensor in zip(inputs, tensors, strict=True):
            captured.copy_(tensor)
        graph.replay()

    return run


def make_step(model, settings, steps):
    """Returns a function that takes one training step, of `steps` in all."""
    rate, schedule = settings["train.learning_rate"], None
    if settings["train.optimizer"] == "sgd":
        momentum = settings["train.momentum"]
        optimizer = torch.optim.SGD(model.parameters(), rate, momentum, fused=True)
    elif settings["train.optimizer"] == "rmsprop":
        decay, momentum = settings["train.weight_decay"], settings["train.momentum"]
        optimizer = torch.optim.RMSprop(
            model.parameters(), rate, 0.9, 1e-7, decay, momentum, capturable=GPU
        )
    else:
        groups = timm.optim.param_groups_weight_decay(model, settings["train.weight_decay"])
        optimizer = torch.optim.AdamW(groups, rate, fused=True)
        warm_up = settings["train.warmup_epochs"] / settings["train.epochs"]
        schedule = torch.optim.lr_scheduler.OneCycleLR(
            optimizer, rate, total_steps=steps, pct_start=warm_up
        )

    def step(pixels, labels):
        F.cross_entropy(
            forward(model, pixels), labels, label_smoothing=settings["train.label_smoothing"]
        ).backward()
        optimizer.step()
        optimizer.zero_grad()
        if schedule:
            schedule.step()

    # A captured step would keep its first learning rate.
    run = step if schedule else as_cuda_graph(step)
    return lambda *batch: run(*map(to_device, batch))


def make_loader(settings, split):
    """Returns a loader of the class folders in one split. Only "train" is augmented."""
    size, train = settings["data.image_size"], split == "train"
    steps = [v2.Resize((size, size))]
    if train:
        steps = [v2.RandomResizedCrop(size, (settings["augment.crop"], 1))]
        steps.append(v2.RandomHorizontalFlip())
        if rotation := settings["augment.rotation"]:
            zoom = 1 - settings["augment.zoom"], 1 + settings["augment.zoom"]
            steps.append(v2.RandomAffine(rotation, scale=zoom, interpolation=2))
    transform = v2.Compose([*steps, v2.PILToTensor()])
    return torch.utils.data.DataLoader(
        datasets.ImageFolder(f"{settings['data.path']}/{split}", transform, allow_empty=True),
        settings["train.batch_size"],
        shuffle=train,
        drop_last=train,
        num_workers=torch.get_num_threads(),
        persistent_workers=True,
        multiprocessing_context="fork",  # Otherwise each worker imports torch again.
        pin_memory=GPU,
    )


def wait():
    """Waits until the device has finished its queued work."""
    if GPU:
        torch.cuda.synchronize()


def fixed_batch(settings):
    """Returns random pixels and labels that are already on the device."""
    batch, size = settings["train.batch_size"], settings["data.image_size"]
    labels = torch.randint(59, (batch,), device=DEVICE)
    if settings["model.head"] == "lesions":  # It trains on windows, with a label for each pixel.
        size = round(size * settings["augment.window"])
        labels = torch.randint(3, (batch, size, size), device=DEVICE)
    pixels = torch.randint(256, (batch, size, size, 3), dtype=torch.uint8, device=DEVICE)
    return pixels.permute(0, 3, 1, 2), labels


def step_case(settings):
    """Times a training step on a fixed batch."""
    step, batch = make_step(build(settings, 59), settings, 10**6), fixed_batch(settings)
    return {"step_seconds": median_seconds(lambda: step(*batch), wait)}


def for_inference(model):
    """Rounds the weights once, which is faster than autocast's rounding them for every batch."""
    for layer in model.modules():
        if BFLOAT16 and isinstance(layer, nn.Linear | nn.Conv2d):
            layer.bfloat16()
    return model.eval()


@torch.inference_mode()
def score_case(settings):
    """Times a forward pass on a fixed batch."""
    model, (pixels, _) = for_inference(build(settings, 59)), fixed_batch(settings)
    score = as_cuda_graph(lambda pixels: forward(model, pixels))
    return {"step_seconds": median_seconds(lambda: score(pixels), wait)}


def input_case(settings):
    """Times reading, decoding and augmenting the photos, without a model."""
    start, loader = time.perf_counter(), make_loader(settings, "train")
    for _ in range(settings["train.epochs"]):
        for pixels, _ in loader:
            pixels.to(DEVICE, non_blocking=True)
    wait()
    return {"seconds": time.perf_counter() - start}


def job_case(settings):
    """Trains from files and scores the test split."""
    torch.manual_seed(settings["seed"])
    loader, epochs = make_loader(settings, "train"), settings["train.epochs"]
    model = build(settings, len(loader.dataset.classes))
    step, first_step_at, rates = make_step(model, settings, epochs * len(loader)), None, []
    for _ in range(epochs):
        start = time.perf_counter()
        for batch in loader:
            step(*batch)
            if first_step_at is None:
                wait()
                first_step_at = time.time()
        wait()
        rates.append(len(loader) * loader.batch_size / (time.perf_counter() - start))
    model.eval()
    with torch.inference_mode():
        right = torch.cat([
            forward(model, pixels).argmax(-1).cpu() == labels
            for pixels, labels in make_loader(settings, "test")
        ])  # fmt: skip
    accuracy = right.float().mean().item()
    return {"first_step_at": first_step_at, "steady_rate": rates[-1], "accuracy": accuracy}


def save_case(settings):
    """Saves an untrained model for `predict_case`."""
    torch.save(build(settings, 59).state_dict(), settings["folder"] + "/peer.pt")
    return {}


@torch.inference_mode()
def predict_case(settings):
    """Loads the saved model and writes a CSV of its predictions for a folder."""
    model, loader = for_inference(build(settings, 59)), make_loader(settings, "")
    model.load_state_dict(torch.load(settings["folder"] + "/peer.pt"))
    best = [forward(model, pixels).float().softmax(-1).max(-1) for pixels, _ in loader]
    confidences, classes = (torch.cat(parts).tolist() for parts in zip(*best, strict=True))
    with open(settings["folder"] + "/peer.csv", "w") as file:
        names = [name for name, _ in loader.dataset.samples]
        csv.writer(file).writerows(zip(names, classes, confidences, strict=True))
    return {}


if __name__ == "__main__":
    cases = {"step": step_case, "score": score_case, "input": input_case, "job": job_case}
    cases |= {"save": save_case, "predict": predict_case}
    answer(cases, lambda: torch.cuda.max_memory_allocated() if GPU else None)
