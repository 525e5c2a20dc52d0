from raysearch.spec import code, load_spec
from raysearch.spec.trial import Trial, config_id
from tests.support import TINY


def identify(*overrides, data="images"):
    spec = load_spec(TINY, overrides)
    *_, space = spec.spaces.values()
    return config_id(space.at(next(space.points())), spec.model, data, {}, {})


def test_an_id_follows_what_defines_the_training_and_nothing_else():
    same = ["name=other", "selection.min_clean_accuracy=1%", "resources.cpu=4", "train.epochs=3.0"]
    same += ["train.momentum=0.9", "families={x: {augment: [{patch_gaussian: {sigma: 50%, width: 3}}]}}"]
    assert {identify(override) for override in same} == {identify()}
    other = ["model=resnet18", "train.lr=0.2", "families.noise.augment.0.patch_gaussian.sigma=0.6"]
    assert len({identify(), identify(data="others"), *map(identify, other)}) == 5


def test_seeds_share_a_configuration_and_not_a_trial():
    configuration = load_spec(TINY).examples[0]
    assert Trial(configuration, "a", 0).trial_id != Trial(configuration, "a", 1).trial_id


def test_editing_a_function_or_what_it_imports_changes_its_digest(tmp_path):
    digests = []
    for name, text in [
        ("net", "import parts"),
        ("parts", "A = 1"),
        ("net", "import parts; B = 2"),
        ("x", ""),
    ]:
        (tmp_path / f"{name}.py").write_text(text)
        digests.append(code.code_digest("net:make", str(tmp_path)))
    assert len(set(digests[:3])) == 3
    assert digests[3] == digests[2]
