"""The detector as a Python object."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data.catalog import Metadata
from PIL import Image

from ..composition.detector import ComposedStarNet
from ..config import apply_overrides, load_config
from ..data.mapper import Inputs, PhotoMapper
from ..data.photos import displayed
from ..data.readers.shapes import corners, scaled
from ..data.supports import Given, read_supports, require_photos_in
from ..errors import InputError, listing
from ..evaluation.encoding import batch_size
from ..files import PathLike
from ..modeling import StarNet
from ..modeling.fitting import Fitted
from ..modeling.photo import Examples, Support
from ..modeling.photo import Photo as HeldPhoto
from ..presets import MIN_SCORE, PRESETS
from ..streams import batches, prefetched, progress, side_by_side
from .detector_file import (
    SavedDetector,
    checkpoint_config,
    load_composer,
    load_detector,
    model_settings,
    pack_fitted,
    save_detector,
    stored_config,
    unpack_fitted,
)
from .gallery import with_photos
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

    _min_score: float

    def __init__(
        self,
        cfg: CfgNode | None = None,
        min_score: float = MIN_SCORE,
        *,
        model: StarNet | None = None,
    ) -> None:
        """A detector with no class yet. Without a config it is the pretrained default."""
        self.cfg = detector_config() if cfg is None else cfg.clone()
        self.min_score = min_score
        self.model: StarNet = new_model(self.cfg) if model is None else model
        self.model.find_supports = self._fit
        self.classes: list[str] = []
        self._examples = Examples([], [], [])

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
        boxes: bool = True,
        preset: str = "default",
        weights: PathLike | None = None,
        overrides: Sequence[object] = (),
        min_score: float = MIN_SCORE,
    ) -> "StarNetPredictor":
        """From a folder of photos for each class, or any dataset, whose `boxes` are then used.

        `overrides` are config `KEY, VALUE` pairs.
        """
        extra = [group for group in (unwanted, unlabelled) if isinstance(group, str | os.PathLike)]
        given = read_supports(path, extra, layout, boxes)
        predictor = cls(detector_config(preset, weights, overrides), min_score)
        predictor.add(given)
        predictor.add_unwanted(unwanted)
        predictor.add_unlabelled(unlabelled)
        return predictor

    from_dataset = from_folder

    @classmethod
    def load(
        cls, path: PathLike, *, overrides: Sequence[object] = (), min_score: float = MIN_SCORE
    ) -> "StarNetPredictor":
        """It is fitted again only if `overrides` change the model."""
        saved = load_detector(path)
        cfg = saved.cfg.clone()
        apply_overrides(cfg, overrides)
        predictor = cls(cfg, min_score)
        load_state(predictor.model, saved.weights, str(path))
        predictor.take(saved)
        return predictor

    def take(self, saved: SavedDetector) -> bool:
        """Get a saved detector's photos. Returns whether it has this very model, and then gets what
        was fitted to them too.
        """
        self.classes, self._examples, own = saved.classes, saved.examples, own_state(self.model)
        same = model_settings(saved.cfg) == model_settings(self.cfg) and all(
            torch.equal(own[key].cpu(), value) for key, value in saved.weights.items()
        )
        if same and saved.fitted:
            self.model.supports = unpack_fitted(saved.fitted, self.model, saved.examples)
        return same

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
        cfg.MODEL.META_ARCHITECTURE = ComposedStarNet.__name__
        predictor = cls(cfg, min_score)
        assert isinstance(predictor.model, ComposedStarNet)
        predictor.model.set_pairs(composer, wanted)
        predictor.classes = list(map(str, wanted))
        predictor._examples = Examples(
            [composer.examples[composer.objects.index(p.object)] for p in wanted]
        )
        return predictor

    def _refuse_if_composed(self, action: str) -> None:
        if isinstance(self.model, ComposedStarNet):
            raise InputError(
                f"A detector of composed pairs cannot {action}. Make another from its composer."
            )

    def save(self, path: PathLike) -> None:
        """Write one file. It replaces an earlier detector, and never any other file."""
        self._refuse_if_composed("be saved")
        weights = {key: value.cpu() for key, value in own_state(self.model).items()}
        fitted = pack_fitted(self.fitted, self.model) if self.classes else None
        save_detector(path, SavedDetector(self.cfg, weights, self.classes, self._examples, fitted))

    def _support(self, photo: Photo) -> Support:
        return Support.of(self.model.encode([_map(self.model.mapper, photo)])[0])

    def holds(self, file: str) -> bool:
        """Whether this photo is among those that it was shown, under the same name."""
        held = (photo for group in self._examples.groups for photo in group)
        named = {photo.digest for photo in held if photo.name == Path(file).name}
        return bool(named) and self._support(file).digest in named

    def _keep(self, classes: list[str], examples: Examples) -> None:
        if examples.groups != self._examples.groups:
            self.classes, self._examples, self.model.supports = classes, examples, None

    def add(self, given: Sequence[Given]) -> None:
        """If one photo is unreadable, none is added."""
        if any(one.classes for one in given):
            self._refuse_if_composed("take photos of a class")
        if not all(isinstance(name, str) and name.strip() for one in given for name in one.classes):
            raise InputError("A class needs a name.")
        held = {photo.digest: photo for group in self._examples.groups for photo in group}
        photos = prefetched(lambda one: held.get(one.digest) or self._support(one.photo), given, 2)
        self._keep(*with_photos(self.classes, self._examples, list(zip(given, photos))))

    def add_classes(self, classes: dict[str, Any]) -> None:
        """`add_class` for each name and its photos."""
        listed = {name: _listed(photos, "The class folder") for name, photos in classes.items()}
        if empty := [name for name, photos in listed.items() if not photos]:
            raise InputError(f"Give at least one photo of {listing(empty)}.")
        self.add([Given(photo, [name]) for name, photos in listed.items() for photo in photos])

    def add_class(self, name: str, photos: Photos) -> None:
        """Add a class, or more photos of one. Earlier classes keep their numbers."""
        self.add_classes({name: photos})

    def add_photo(
        self, photo: Photo, boxes: Any, classes: Sequence[str] | str, checked: bool = False
    ) -> None:
        """A photo with (B, 4) `boxes` of x0, y0, x1, y1 in its pixels, and a class for each or all.

        `checked` vouches that no other object of the classes is in it. With no box, it is unwanted.
        """
        height, width = self._support(photo).size
        try:
            shares = [scaled(corners(*map(float, box)), 1 / width, 1 / height) for box in boxes]
            inside = np.clip(shares, 0, 1).reshape(-1, 4)
            names = [classes] * len(shares) if isinstance(classes, str) else list(classes)
            drawn = list(zip(names, inside.tolist(), strict=True))
            if ((inside[:, 2:] - inside[:, :2]) * (width, height) < 1).any():
                raise ValueError("a box has less than a pixel inside the photo")
        except (TypeError, ValueError) as error:
            raise InputError(
                f"Give boxes as rows of x0, y0, x1, y1 in pixels, and one class for each ({error})."
            ) from None
        self.add([Given(photo, list(dict.fromkeys(names)), drawn, checked)])

    def add_unwanted(self, photos: Photos) -> None:
        """Photos that show none of the classes, best of things that get mistaken for them."""
        self.add([Given(photo) for photo in _listed(photos, "The folder")])

    def add_unlabelled(self, photos: Photos) -> None:
        """Ordinary photos of the user's field, with or without the classes. A sample is kept."""
        listed = _listed(photos, "The folder")
        new = prefetched(self._support, listed[:: 1 + len(listed) // _MOST_UNLABELLED], 2)
        held = {photo.digest for group in self._examples.groups for photo in group}
        more = [*self._examples.unlabelled, *(photo for photo in new if photo.digest not in held)]
        self._keep(self.classes, self._examples._replace(unlabelled=more))

    def use(self, classes: Sequence[str], fitted: Fitted) -> None:
        """Become the detector that this model has fitted."""
        self.classes, self._examples, self.model.supports = list(classes), fitted.examples, fitted

    @property
    def examples(self) -> Examples:
        return self._examples._replace(names=self.classes)

    def _fit(self) -> Fitted:
        if not self.classes:
            raise InputError("The detector has no class yet. Call add_class first.")
        with progress(len(self._examples.supports), "Supports") as bar:
            return self.model.fit(self.examples, bar.update)

    @property
    def fitted(self) -> Fitted:
        """Fitted on first use, and again after photos are added."""
        return self.model.fitted

    @property
    def metadata(self) -> Metadata:
        """For Detectron2's `Visualizer`."""
        return Metadata(name="starnet_d2", thing_classes=list(self.classes))

    def fingerprint(self) -> str:
        """Changes with anything that changes the detections, but for `min_score`."""
        photos = [[(p.digest, p.marks.checked) for p in group] for group in self._examples.groups]
        settings = model_settings(self.cfg), self.model.dtype, self.cfg.MODEL.DINOV2.WEIGHTS
        digest = hashlib.sha256(ascii((settings, self.classes, photos)).encode())
        fitted = self.fitted
        parts = fitted.decoder.state_dict(), vars(fitted.value)
        learned = [*(tensor for part in parts for tensor in part.values()), fitted.midpoints]
        for tensor in [*own_state(self.model).values(), *(t for t in learned if t is not None)]:
            digest.update(tensor.detach().float().cpu().numpy().tobytes())
        return digest.hexdigest()[:20]

    @torch.no_grad()
    def stream(
        self, photos: Iterable[Photo], floor: float = 0
    ) -> Iterator[tuple[HeldPhoto, dict[str, Any]] | InputError]:
        """For each photo, the model's hold on it and its output, or the error that it raised."""
        fitted, size = self.fitted, batch_size(self.cfg)

        def attempt(photo: Photo) -> Inputs | InputError:
            try:
                return _map(self.model.mapper, photo)
            except InputError as error:
                return error

        def detect(batch: list[Inputs | InputError]) -> list[Any]:
            held = self.model.encode([one for one in batch if isinstance(one, dict)])
            results = zip(held, self.model.detect(held, fitted, floor=floor))
            return [next(results) if isinstance(one, dict) else one for one in batch]

        mapped = batches(prefetched(attempt, photos, 2 * size), size)
        for results in side_by_side(detect, mapped, 4 if self.model.device.type == "cpu" else 1):
            yield from results

    def predict_batch(self, photos: Iterable[Photo]) -> list[dict[str, Any]]:
        """Each photo's output, as from a call."""
        return self._outputs(_each(photos), self.min_score)

    def _outputs(self, photos: Iterable[Photo], floor: float) -> list[dict[str, Any]]:
        outputs = []
        for result in self.stream(photos, floor):
            if isinstance(result, InputError):
                raise result
            outputs.append(result[1])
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
