"""The detector as a Python object."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data.catalog import Metadata
from PIL import Image

from ..composition.scorer import ComposedScorer
from ..config import apply_overrides, load_config
from ..data.mapper import Inputs, PhotoMapper
from ..data.photos import displayed
from ..data.readers.collector import class_name
from ..data.support_folder import read_support_folder, require_photos_in
from ..errors import InputError, listing
from ..files import PathLike
from ..modeling import StarNet
from ..modeling.structures import Examples, Features, Fitted
from ..modeling.support import Support
from ..presets import MIN_SCORE, PRESETS
from .detector_file import (
    SavedDetector,
    checkpoint_config,
    load_composer,
    load_detector,
    model_settings,
    save_detector,
    stored_config,
)
from .encoding import batch_size, batches, prefetched, progress
from .weights import load_state, new_model, own_state

#: A file, a PIL image, or a BGR array as OpenCV and Detectron2's `DefaultPredictor` have them.
Photo = PathLike | Image.Image | np.ndarray
#: Files, folders and images, or one of them.
Photos = Photo | Iterable[Photo]

_MOST_UNLABELLED = 400


def detector_config(
    preset: str = "default", weights: PathLike | None = None, overrides: Sequence[object] = ()
) -> CfgNode:
    """The config of a preset, or else of the model that a checkpoint holds."""
    if preset not in PRESETS:
        raise InputError(f"There is no preset {preset!r}. Choose from {listing(PRESETS)}.")
    if weights and preset != "default":
        raise InputError("Trained weights bring their own settings. Leave out the preset.")
    cfg = checkpoint_config(weights) if weights else load_config(f"pretrained/{preset}.yaml")
    if cfg.MODEL.META_ARCHITECTURE == "TFA":
        raise InputError(
            f"{weights} is a TFA model, which takes no supports. Test it with train_net.py "
            "--eval-only, or give it to `starnet-d2 compare` as --base-weights."
        )
    apply_overrides(cfg, overrides)
    return cfg


def _as_image(photo: Image.Image | np.ndarray) -> Image.Image:
    if isinstance(photo, Image.Image):
        return displayed(photo)
    array = photo if isinstance(photo, np.ndarray) else np.empty(0)
    if (
        array.dtype != np.uint8
        or not array.size
        or array.shape[2:] not in ((), (3,), (4,))
        or array.ndim < 2
    ):
        raise InputError(
            "A photo must be a path, a PIL image, or a uint8 array of shape (H, W, 3) in BGR "
            f"order, not {f'{array.dtype} {array.shape}' if array is photo else type(photo)}."
        )
    return displayed(
        Image.fromarray(array[..., [2, 1, 0, 3][: array.shape[2]]] if array.ndim == 3 else array)
    )


def _map(mapper: PhotoMapper, photo: Photo) -> Inputs:
    if isinstance(photo, str | os.PathLike):
        return mapper({"file_name": os.path.expanduser(photo)})
    image = _as_image(photo)
    return mapper.from_image(image, (image.height, image.width))


def _each(photos: Photos) -> Iterable[Photo]:
    """One photo is a batch of one. An array of four axes is a batch."""
    one = photos.ndim != 4 if isinstance(photos, np.ndarray) else isinstance(photos, str)
    return [photos] if one or not isinstance(photos, Iterable) else photos  # type: ignore[list-item]


def _listed(photos: Photos, what: str) -> list[Photo]:
    listed: list[Photo] = []
    for photo in _each(photos):
        listed += (
            require_photos_in(photo, what) if isinstance(photo, str | os.PathLike) else [photo]
        )
    return listed


class StarNetPredictor:
    """Finds the classes that it was shown. Call it like Detectron2's `DefaultPredictor`."""

    def __init__(self, cfg: CfgNode | None = None, min_score: float = MIN_SCORE) -> None:
        """A detector with no class yet. Without a config it is the pretrained default."""
        self.cfg = detector_config() if cfg is None else cfg.clone()
        self.min_score = min_score
        self.model: StarNet = new_model(self.cfg)
        self.classes: list[str] = []
        self._examples = Examples([])

    @property
    def min_score(self) -> float:
        return self._min_score

    @min_score.setter
    def min_score(self, value: float) -> None:
        if not isinstance(value, Real) or not 0 <= value <= 1:
            raise InputError(f"min_score is {value!r}. Scores run from 0 to 1.")
        self._min_score = float(value)

    @classmethod
    def from_folder(
        cls,
        path: PathLike,
        *,
        unwanted: Photos = (),
        unlabelled: Photos = (),
        layout: str | None = None,
        preset: str = "default",
        weights: PathLike | None = None,
        overrides: Sequence[object] = (),
        min_score: float = MIN_SCORE,
    ) -> "StarNetPredictor":
        """From a folder of photos for each class. `overrides` are config `KEY, VALUE` pairs."""
        extra = [group for group in (unwanted, unlabelled) if isinstance(group, str | os.PathLike)]
        classes = read_support_folder(path, extra, layout)
        predictor = cls(detector_config(preset, weights, overrides), min_score)
        predictor.add_classes(classes)
        predictor.add_unwanted(unwanted)
        predictor.add_unlabelled(unlabelled)
        return predictor

    @classmethod
    def load(
        cls, path: PathLike, *, overrides: Sequence[object] = (), min_score: float = MIN_SCORE
    ) -> "StarNetPredictor":
        saved = load_detector(path)
        size = saved.cfg.INPUT.SIZE
        apply_overrides(saved.cfg, overrides)
        predictor = cls(saved.cfg, min_score)
        load_state(predictor.model, saved.weights, str(path))
        predictor.classes, predictor._examples = saved.classes, saved.examples
        if size != saved.cfg.INPUT.SIZE:
            with torch.no_grad():
                predictor._examples = predictor.model.resized(
                    saved.examples, predictor.model.mapper
                )
        return predictor

    @classmethod
    def from_composer(
        cls,
        path: PathLike,
        pairs: Sequence[str],
        *,
        overrides: Sequence[object] = (),
        min_score: float = MIN_SCORE,
    ) -> "StarNetPredictor":
        """A detector of pairs like "red tomato", from what `compose` saved. They need no photo."""
        composer = load_composer(path)
        wanted = list(
            dict.fromkeys(map(composer.pair, [pairs] if isinstance(pairs, str) else pairs))
        )
        cfg = stored_config(composer.settings)
        if (
            not wanted
            or cfg.MODEL.STARNET.SCORER != "PrototypeScorer"
            or cfg.MODEL.PROTOTYPE.ADAPTER
        ):
            raise InputError(f"Name at least one pair, and make {path} with a pretrained preset.")
        apply_overrides(cfg, overrides)
        cfg.MODEL.STARNET.SCORER = ComposedScorer.__name__
        predictor = cls(cfg, min_score)
        assert isinstance(predictor.model.scorer, ComposedScorer)
        predictor.model.scorer.set_pairs(composer, wanted)
        predictor.classes = list(map(str, wanted))
        predictor._examples = Examples(
            [composer.examples[composer.objects.index(p.object)] for p in wanted]
        )
        return predictor

    def _refuse_if_composed(self, action: str) -> None:
        if isinstance(self.model.scorer, ComposedScorer):
            raise InputError(
                f"A detector of composed pairs cannot {action}. Make another from its composer."
            )

    def save(self, path: PathLike) -> None:
        """Write one file. It replaces an earlier detector, and never any other file."""
        self._refuse_if_composed("be saved")
        weights = {key: value.cpu() for key, value in own_state(self.model).items()}
        save_detector(path, SavedDetector(self.cfg, weights, self.classes, self._examples))

    @torch.no_grad()
    def _remember(self, photos: Sequence[Photo]) -> list[Support]:
        remembered = []
        with progress(len(photos), "Supports") as bar:
            for inputs in prefetched(partial(_map, self.model.mapper), photos, 2):
                support = self.model.scorer.remember(self.model.encode([inputs])[0])
                # The folder is left out: a saved detector may be passed on.
                remembered.append(replace(support, name=Path(inputs.get("file_name", "")).name))
                bar.update()
        if remembered:
            vars(self).pop("fitted", None)
        return remembered

    def add_classes(self, classes: dict[str, Any]) -> None:
        """`add_class` for each name and its photos. If one photo is unreadable, none is added."""
        self._refuse_if_composed("take photos of a class")
        if not all(name.strip() for name in classes):
            raise InputError("A class needs a name.")
        listed = {name: _listed(photos, "The class folder") for name, photos in classes.items()}
        if empty := [name for name, photos in listed.items() if not photos]:
            raise InputError(f"Give at least one photo of {listing(empty)}.")
        supports = iter(self._remember([photo for photos in listed.values() for photo in photos]))
        for name, photos in listed.items():
            if class_name(name) not in self.classes:
                self.classes.append(class_name(name))
                self._examples.classes.append([])
            own = self._examples.classes[self.classes.index(class_name(name))]
            new = [next(supports) for _ in photos]
            own[:] = {photo.digest: photo for photo in own + new}.values()

    def add_class(self, name: str, photos: Photos) -> None:
        """Add a class, or more photos of one. Earlier classes keep their numbers."""
        self.add_classes({name: photos})

    def add_unwanted(self, photos: Photos) -> None:
        """Photos that show none of the classes, best of things that get mistaken for them."""
        self._examples.unwanted += self._remember(_listed(photos, "The folder"))

    def add_unlabelled(self, photos: Photos) -> None:
        """Ordinary photos of the user's field, with or without the classes. A sample is kept."""
        listed = _listed(photos, "The folder")
        self._examples.unlabelled += self._remember(listed[:: 1 + len(listed) // _MOST_UNLABELLED])

    @cached_property
    @torch.no_grad()
    def fitted(self) -> Fitted:
        if not self.classes:
            raise InputError("The detector has no class yet. Call add_class first.")
        return self.model.fit(self._examples)

    @property
    def metadata(self) -> Metadata:
        """For Detectron2's `Visualizer`."""
        return Metadata(name="starnet_d2", thing_classes=list(self.classes))

    def fingerprint(self) -> str:
        """Changes with anything that changes the detections, but for `min_score`."""
        groups = [*self._examples.classes, self._examples.unwanted, self._examples.unlabelled]
        photos = [[photo.digest for photo in group] for group in groups]
        settings = model_settings(self.cfg), self.model.dtype, self.cfg.MODEL.DINOV2.WEIGHTS
        digest = hashlib.sha256(ascii((settings, self.classes, photos)).encode())
        for tensor in own_state(self.model).values():
            digest.update(tensor.cpu().numpy().tobytes())
        return digest.hexdigest()[:20]

    @torch.no_grad()
    def stream(
        self, photos: Iterable[Photo], floor: float = 0
    ) -> Iterator[tuple[Features, dict[str, Any]] | InputError]:
        """For each photo, its features and unfiltered output, or the error that it raised.

        Boxes that score below `floor` may be given less care.
        """
        fitted, size = self.fitted, batch_size(self.cfg)

        def attempt(photo: Photo) -> Inputs | InputError:
            try:
                return _map(fitted.mapper, photo)
            except InputError as error:
                return error

        for batch in batches(prefetched(attempt, photos, 2 * size), size):
            features = self.model.encode([one for one in batch if isinstance(one, dict)])
            results = zip(features, self.model.detect(features, fitted, floor=floor))
            yield from (next(results) if isinstance(one, dict) else one for one in batch)

    def predict_batch(self, photos: Iterable[Photo]) -> list[dict[str, Any]]:
        """Each photo's output, as from a call."""
        return self._outputs(_each(photos), self.min_score)

    def _outputs(self, photos: Iterable[Photo], floor: float) -> list[dict[str, Any]]:
        outputs = []
        for result in self.stream(photos, floor):
            if isinstance(result, InputError):
                raise result
            found = result[1]["instances"]
            outputs.append({**result[1], "instances": found[found.scores >= floor]})
        return outputs

    def __call__(self, photo: Photo | list[Photo]) -> Any:
        """`{"instances": Instances}` in the photo's pixels, with `heatmaps` and `logits`.

        A list of photos gives a list.
        """
        return (
            self.predict_batch(photo)
            if isinstance(photo, list | tuple)
            else self.predict_batch([photo])[0]
        )

    def classify(self, photo: Photo) -> dict[str, float]:
        """Each class's probability, the likeliest first, given that the photo shows one."""
        probabilities = self._outputs([photo], 0)[0]["logits"].softmax(0).tolist()
        return dict(sorted(zip(self.classes, probabilities), key=lambda pair: -pair[1]))
