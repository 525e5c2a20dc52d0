from raysearch.spec import code


def test_a_clone_of_raysearch_beside_the_spec_is_not_the_users_code(tmp_path):
    (tmp_path / "raysearch").mkdir()
    (tmp_path / "raysearch" / "__init__.py").write_text("")
    (tmp_path / "raysearch" / "errors.py").write_text("")
    (tmp_path / "helpers.py").write_text("")
    (tmp_path / "steps.py").write_text("import helpers, raysearch\nfrom raysearch.errors import InputError")
    before = code.code_digest("steps:noise", str(tmp_path))
    (tmp_path / "raysearch" / "errors.py").write_text("upgraded = True")
    assert set(code.collect(["steps:noise"], str(tmp_path))) == {"steps.py", "helpers.py"}
    assert code.code_digest("steps:noise", str(tmp_path)) == before
