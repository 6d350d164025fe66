"""What a run needs of the models that it builds on: that of `start_from`, and its teacher."""

import contextlib
import dataclasses
from collections.abc import Sequence

from ml_collections import ConfigDict

from cdnet import config as configs
from cdnet import model_folder
from cdnet.data import dataset
from cdnet.data.augment import Augmentation
from cdnet.data.dataset import Dataset
from cdnet.data.listing import Photo
from cdnet.inference import features, forward
from cdnet.inference.familiarity import MAX_PHOTOS
from cdnet.inference.runner import Runner
from cdnet.model_folder import Model
from cdnet.runtime import all_hosts, outputs, paths
from cdnet.runtime.console import log
from cdnet.runtime.devices import Devices
from cdnet.runtime.errors import UserError
from cdnet.workflows import fit, prepare, scoring

KEYS = ("start_from", "teacher")  # In the config's `model` section.


def inherit(data: Dataset, config: ConfigDict, devices: Devices) -> Dataset:
    """Returns the data with those models' training photos, and their copies, barred from tests."""
    if not (folders := [paths.as_path(config.model[key]) for key in KEYS if config.model[key]]):
        return data
    learnt = set[str]()
    for folder in folders:
        outputs.check_has_one_model(folder)
        learnt |= _training_digests(model_folder.load(folder), data, config, devices)
    groups = ({data.cache.digest(name) for name in group} for group in data.findings.duplicates)
    learnt = learnt.union(*(group for group in groups if group & learnt))
    # Copies that have no label here are missing from those groups.
    for group in data.unlabelled:
        if any(data.cache.digest(photo.name) in learnt for photo in group.photos):
            learnt.update(map(data.cache.digest, group.fellows))
    return data.inheriting(learnt)


def _training_digests(
    model: Model, data: Dataset, config: ConfigDict, devices: Devices
) -> frozenset[str]:
    """Returns the digests of the model's training photos, and of files with the same pixels."""
    known = model.training_digests
    if known is None:  # Format 1 did not store them.
        as_before = data
        if data.listing.is_multi_label:  # That model had each combination of labels as a class.
            with contextlib.suppress(UserError):
                single = configs.load(config, {"data.multi_label": False})
                _, as_before = prepare.load_data(single, hosts=all_hosts.group())
        same = dataset.split_as_in_format_1(as_before, config.data)
        if same and same.fingerprint() == model.data_fingerprint:
            return same.training_digests()
        known = frozenset()
    elif known.issubset(data.cache.digests.values()):
        return known
    log.warning(
        "The earlier model learnt from other files than these. Its photos are recognised by "
        "their %s. If the data holds others, such as resized ones, the scores will be too high: "
        "give them the split train in a manifest.",
        f"{'bytes or ' * bool(known)}pixels (of at most {MAX_PHOTOS:,})",
    )
    photos = [photo for photo in data.photos if data.cache.digest(photo.name) not in known]
    if not (photos and (familiarity := model.familiarity)):
        return known
    results = runner(model, data, data.photos, config, devices)(photos)
    is_short = config.train.precision == "bfloat16"  # The features may then be this run's.
    precision = "bfloat16" if is_short else model.network.numerics.precision
    return known.union(
        data.cache.digest(photo.name)
        for photo, result in zip(photos, results, strict=True)
        if familiarity.is_training_photo(result.embedding, precision)
    )


def runner(
    model: Model, data: Dataset, photos: Sequence[Photo], config: ConfigDict, devices: Devices
) -> Runner:
    """Returns a runner of a model on these photos. It shares any frozen features of this config."""
    hosts, network = all_hosts.group(), fit.make_network(config, model.task)
    size, keeps_aspect = model.architecture.image_size, model.task.keeps_aspect
    if (size, keeps_aspect) != (data.cache.size, data.cache.padded):
        listing = dataclasses.replace(data.listing, photos=list(photos))
        data = dataset.survey(listing, size, keeps_aspect, {}, hosts)
    if not (network.cut and network.architecture == model.architecture):
        return scoring.runner(model, data, devices)
    frozen, trainable = network.split(model.variables)
    names, augmentation = [p.name for p in photos], Augmentation.from_config(config.augment)
    inputs = features.build(network, frozen, data.cache, names, augmentation, hosts)
    return Runner(
        forward.batched(network, model.task, devices), devices.replicate(trainable), inputs
    )
