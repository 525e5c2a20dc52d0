"""What a search calls its configurations."""

from raysearch.spec import load_spec


def labels(sigma, **options):
    mix = {"one_of": [{"gaussian": {"sigma": sigma}}, "bass", "prime", "corrupt"]}
    spec = load_spec({"data": {"source": "digits"}, "families": {"mix": {"augment": [mix]}}}, **options)
    return [spec.label(example) for example in spec.examples[1:]]


def test_a_long_mix_is_counted_unless_it_must_be_told_from_another_or_its_run_is_older():
    assert labels(0.1) == ["mix of 4"]
    assert len(set(labels([0.1, 0.2]))) == 2
    assert labels(0.1, defaults=2)[0].startswith("one_of(gaussian(σ 0.1) or bass")
