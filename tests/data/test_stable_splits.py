"""Nothing is tested on what it was trained on."""

import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from raysearch import InputError
from tests.project import names, noise, put, read, search

pytestmark = pytest.mark.usefixtures("in_project")


def put_noise(random, folder, numbers):
    for number in numbers:
        put(f"{folder}/{'ab'[number % 2]}/{number}.png", noise(random))


def patients(random, heading="patient_id", count=40, **columns):
    table = pd.DataFrame({"path": [f"{patient}_{scan}.png" for patient in range(count) for scan in range(3)]})
    table = table.assign(label=table.index // 3 % 2, **{heading: table.index // 3}, **columns)
    for path in table["path"]:
        put(f"scans/{path}", noise(random))
    return table


def assert_whole(data, size=3):
    """Every subject that is held out has all its images in that split."""
    for split in ("validation", "test"):
        subjects = pd.Series([name.split("_")[0] for name in names(data, split)])
        assert set(subjects.value_counts()) == {size}


def test_adding_renaming_and_relabelling_images_leaves_the_others_where_they_were(random):
    put_noise(random, "photos", range(300))
    before = read()
    put_noise(random, "photos", range(300, 600))
    Path("photos/a/0.png").rename("photos/b/0.png")
    after = read(shutil.move("photos", "moved"))

    for split in ("validation", "test"):
        assert {name for name in names(after, split) if int(name[:-4]) < 300} == names(before, split)
    assert len(after.test) == pytest.approx(120, abs=25)


def test_with_a_count_more_images_bring_no_training_image_into_the_test(random):
    put_noise(random, "photos", range(100))
    before = read(test=20)
    put_noise(random, "photos", range(100, 200))
    after = read(test=20)

    assert len(before.test) == len(after.test) == 20
    assert {name for name in names(after, "test") if int(name[:-4]) < 100} <= names(before, "test")


def test_a_class_of_three_images_is_in_every_split(random):
    put_noise(random, "photos", range(6))
    data = read()
    assert [sorted(data.split(name).labels) for name in ("train", "validation", "test")] == [[0, 1]] * 3


def test_copies_in_other_formats_stay_together(random):
    for number in range(40):
        put(first := f"photos/{'ab'[number % 2]}/{number}_1.jpg", noise(random))
        for copy in (first.replace("1.jpg", "2.png"), first.replace("1.jpg", "3.bmp")):
            Image.open(first).save(copy)
    assert_whole(read())


@pytest.mark.parametrize("name", ["{}_jpg.rf.{}0123456789abcdef.jpg", "{0}_patient{0}_{1}.png"])
def test_file_names_tell_roboflows_copies_and_patients(random, name):
    for number in range(40):
        for copy in range(3):
            put(f"photos/{'ab'[number % 2]}/{name.format(number, copy)}", noise(random))
    assert_whole(read())
    assert len(set(read(group_by=False).subjects["test"])) == len(read(group_by=False).test)


@pytest.mark.parametrize(
    "heading", ["patient_id", "Subject ID", "PatientID", "StudyInstanceUID", "mrn", "anon_patient_id"]
)
@pytest.mark.parametrize("layout", ["labels.csv", "metadata.csv", "labels.parquet"])
def test_a_column_of_subjects_is_found(random, heading, layout):
    table = patients(random, heading)
    table.to_parquet(f"scans/{layout}") if "parquet" in layout else table.to_csv(
        f"scans/{layout}", index=False
    )
    assert_whole(read("scans" if "metadata" in layout else f"scans/{layout}"))


def test_the_widest_of_several_subjects_counts(random):
    patients(random, "lesion_id", patient=np.arange(120) // 6).to_csv("scans/labels.csv", index=False)
    assert set(np.unique(read("scans/labels.csv").subjects["test"], return_counts=True)[1]) == {6}


def test_a_column_with_one_value_an_image_hides_no_other_and_an_empty_cell_falls_to_the_next(random):
    sparse = [f"P{number // 3}" if number < 60 else "" for number in range(120)]
    patients(random, "lesion_id", case_id=np.arange(120), patient=sparse).to_csv(
        "scans/labels.csv", index=False
    )
    assert_whole(read("scans/labels.csv"))


def test_a_spreadsheet_that_writes_patient_7_as_7_point_0_moves_no_one(random):
    table = patients(random)
    table.to_csv("scans/whole.csv", index=False)
    table.astype({"patient_id": float}).to_csv("scans/pointed.csv", index=False)
    assert read("scans/pointed.csv").test == read("scans/whole.csv").test


def test_an_array_of_patients_is_found(random):
    patient = np.arange(120) // 3
    np.savez("scans.npz", images=[noise(random) for _ in patient], labels=patient % 2, patient_id=patient)
    assert set(np.unique(read("scans.npz").subjects["test"], return_counts=True)[1]) == {3}


def test_a_column_that_only_may_name_subjects_stops_the_run_until_a_setting_decides(random):
    patients(random, "plant_id", class_id=np.arange(120) // 3 % 2).to_csv("scans/labels.csv", index=False)
    with pytest.raises(InputError, match=r"same 'plant_id'.*data.group_by: plant_id.*data.group_by: false"):
        read("scans/labels.csv")
    assert_whole(read("scans/labels.csv", group_by="plant_id"))
    assert len(read("scans/labels.csv", group_by=False).test)


def test_copies_across_the_users_own_splits_are_left_out_and_counted(random):
    for first, split in enumerate(("train", "val", "test")):
        put_noise(random, f"photos/{split}", range(10 * first, 10 * first + 10))
    shutil.copy("photos/train/a/0.png", "photos/val/a/copy.png")
    shutil.copy("photos/train/a/2.png", "photos/test/a/copy.png")
    shutil.copy("photos/val/a/10.png", "photos/test/a/other.png")
    data = read()

    assert (len(data.train), len(data.validation), len(data.test)) == (10, 10, 10)
    assert re.match("1 of the 11 .*validation split .*left out", data.warnings[0])
    assert re.match("2 of the 12 .*test split .*left out", data.warnings[1])


def test_a_patient_of_train_is_left_out_of_the_users_own_test(random):
    split = np.where(np.arange(120) > 90, "test", "train")
    patients(random, split=split).to_csv("scans/labels.csv", index=False)
    assert len(read("scans/labels.csv").test) == 27


def test_a_test_split_of_nothing_but_copies_is_refused(random):
    put_noise(random, "photos/train", range(20))
    shutil.copytree("photos/train", "photos/test")
    with pytest.raises(InputError, match=r"No image .* test split"):
        read()


def test_copies_of_the_data_are_left_out_of_a_shifted_set(random):
    put_noise(random, "photos", range(40))
    shutil.copytree("photos", "night")
    put_noise(random, "night", range(40, 50))
    data = read(shifted={"night": "night"})

    assert names(data, "shifted/night") == {f"{number}.png" for number in range(40, 50)}
    assert re.match("40 of the 50 .*`night` .*left out", data.warnings[-1])


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("train", "test"),
        ("data/Training/x", "data/Testing/x"),
        ("seg_train", "seg_test"),
        ("train/1", "train/test"),
        ("train", "holdout"),
    ],
)
def test_the_splits_that_a_tables_paths_name_are_used(random, train, test):
    paths = [f"{train if number < 30 else test}/{number}.png" for number in range(40)]
    for path in paths:
        put(path, noise(random))
    pd.DataFrame({"path": paths, "label": ["a", "b"] * 20}).to_csv("labels.csv", index=False)

    if test in ("train/test", "holdout"):
        with pytest.raises(InputError, match=", which are in no split"):
            read("labels.csv")
    else:
        assert names(read("labels.csv"), "test") == {f"{number}.png" for number in range(30, 40)}


def test_a_class_called_train_is_no_split(random):
    labels = ["train", "test"] * 20
    for number, label in enumerate(labels):
        put(f"{label}/{number}.png", noise(random))
    paths = [f"{label}/{number}.png" for number, label in enumerate(labels)]
    pd.DataFrame({"path": paths, "label": labels}).to_csv("labels.csv", index=False)
    assert set(read("labels.csv").test.labels) == {0, 1}


@pytest.mark.slow
def test_intervals_count_patients_and_not_their_scans(random):
    patient = np.arange(50).repeat(20)
    images = random.integers(5, 250, (50, 8, 8, 3))[patient] + random.integers(-2, 3, (1000, 8, 8, 3))
    np.savez("scans.npz", images=images.astype(np.uint8), labels=patient % 2, patient=patient)
    results = search("scans.npz", "data.validation=20%", "train.epochs=1")
    row = results.configurations.iloc[0]

    assert row["clean_accuracy_high"] - row["clean_accuracy_low"] > 0.4
    assert set(results.labels.groupby(["split", "group"]).size()) == {20}
    assert "The intervals count subjects" in Path("run/report.md").read_text()
