from histoshift.networks.encoder_spec import EncoderSpec

STORED = {
    "name": "made-up+macenko",
    "architecture": "resnet18",
    "size": 224,
    "mean": [0.7, 0.5, 0.6],
    "std": [0.2, 0.25, 0.3],
    "interpolation": "bicubic",
    "digest": "ab" * 32,
    "licence": "MIT",
    "arguments": {"block_args": {"attn_layer": "se"}},
    "stain": [0.5, 0.25],
}
#: What the first release gives, and so what saved models and files of features hold.
IDENTITY = "cb9cd48fd8deac5b7338422e535bbca10d155577e2d8259c8e26c34ddae4c764"


def test_a_stored_description_keeps_its_keys_and_its_identity():
    spec = EncoderSpec.from_stored(STORED)
    assert list(spec.to_stored().items()) == list(STORED.items())
    assert spec.identity == IDENTITY


def test_the_identity_ignores_only_the_name_and_the_licence():
    others = {"size": 64, "mean": [0.0] * 3, "std": [1.0] * 3, "arguments": {}, "stain": None}
    for key in STORED:
        changed = EncoderSpec.from_stored(STORED | {key: others.get(key, "other")})
        assert (changed.identity == IDENTITY) == (key in ("name", "licence")), key
