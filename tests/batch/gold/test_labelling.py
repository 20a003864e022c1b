import os
import stat
import subprocess
from contextlib import contextmanager

import pytest
import requests
from playwright.sync_api import expect, sync_playwright

from pairsift.batch.gold.label_server import NO_TOKEN
from tests.support import PAIRSIFT, eventually, jsonl, pairsift, photo, program, write_jsonl

pytestmark = pytest.mark.slow

OFFLINE = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
HOSTILE = "<img src=x onerror=document.title='run'>"
FRAMES = ["a.png", "b.png", f"{HOSTILE}.png"]


@pytest.fixture
def folder(tmp_path):
    for name, source in zip(
        [*FRAMES, "secret.png"], ["chelsea.png", "coffee.png", "coins.png", "moon.png"], strict=True
    ):
        photo(source).save(tmp_path / name)
    write_jsonl(tmp_path / "gold.jsonl", [{"image": name, "cluster": n} for n, name in enumerate(FRAMES)])
    (tmp_path / "cast.toml").write_text(f'[cat]\nreferences = "a.png"\n["{HOSTILE}"]\nreferences = "b.png"\n')
    return tmp_path


@contextmanager
def labelling(folder, *more, **options):
    command = [*PAIRSIFT, "gold", "label", "gold.jsonl", "--characters", "cast.toml", *more]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True, **options) as server:
        try:
            yield server.stdout.readline().split()[1]
        finally:
            server.kill()


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=OFFLINE).new_page()


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def test_keys_label_and_correct_and_a_killed_server_resumes(folder, page):
    def saved():
        return {row["image"]: row["characters"] for row in jsonl(folder / "gold.labels.jsonl")}

    with labelling(folder) as url:
        page.goto(url)
        press(page, "Enter")
        expect(page.locator("#message")).to_contain_text("Pick somebody")
        press(page, "1", "2", "Enter", "0")
        expect(page.locator("#progress")).to_have_text("2 of 3 labelled")
        assert saved() == {"a.png": ["cat", HOSTILE], "b.png": []}
        press(page, "ArrowLeft", "ArrowLeft", "2", "ArrowRight")
        expect(page.locator("#message")).to_contain_text("Not saved yet")
        press(page, "Enter")
        expect(page.locator("#place")).to_have_text(f"Frame 3 of 3: {FRAMES[2]}")
        assert (
            "Another pairsift"
            in pairsift("gold", "label", "gold.jsonl", "--characters", "cast.toml", cwd=folder, status=1).stderr
        )
        page.wait_for_function("() => [...document.images].every(image => image.naturalWidth)")
    press(page, "0")
    expect(page.locator("#message")).to_contain_text("Not saved. pairsift is not running")
    assert saved() == {"a.png": ["cat"], "b.png": []}

    with labelling(folder) as url:
        sent = []
        page.on("request", lambda request: sent.append(request))
        page.goto(url)
        expect(page.locator("#place")).to_contain_text("Frame 3 of 3")
        page.get_by_role("button", name="onerror").click()
        press(page, "Enter")
        expect(page.locator("#message")).to_contain_text("Every frame is labelled")
        assert {request.method for request in sent} == {"GET", "POST"}
        assert url.split("/")[-2] not in str([request.header_value("Referer") for request in sent])
    assert saved() == {"a.png": ["cat"], "b.png": [], FRAMES[2]: [HOSTILE]} and page.title() != "run"
    assert jsonl(folder / "gold.labels.jsonl")[1]["cluster"] == 1


def test_every_request_needs_the_token_of_this_start(folder):
    with labelling(folder) as earlier:
        pass
    with labelling(folder) as url:
        origin, token, _ = url.rsplit("/", 2)
        for wrong in ("", "/", f"{earlier.split('/')[-2]}/", f"{token[:-1]}/", f"{token}0/", "é/"):
            answers = [requests.get(f"{origin}/{wrong}{path}") for path in ("", "frames/0", "references/0")]
            answer = {"frame": 0, "characters": ["cat"]}
            answers.append(requests.post(f"{origin}/{wrong}answers", json=answer, headers={"Origin": origin}))
            assert {(answer.status_code, answer.text) for answer in answers} == {(403, NO_TOKEN)}
        assert requests.get(f"{url}frames/0").ok and not (folder / "gold.labels.jsonl").exists()


def test_open_keeps_the_token_off_the_browsers_command_line(folder, page):
    browser, arguments = folder / "browser", folder / "arguments"
    browser.write_text('#!/bin/sh\necho "$@" > draft && mv draft arguments\n')
    browser.chmod(0o755)
    with labelling(folder, "--open", env=os.environ | {"BROWSER": str(browser)}) as url:
        eventually(arguments.exists)
        (file,) = folder.glob("*.html")
        assert arguments.read_text().split() == [file.as_uri()] and stat.S_IMODE(file.stat().st_mode) == 0o600
        page.goto(file.as_uri())
        expect(page.locator("#place")).to_contain_text("Frame 1 of 3")
        assert page.url == url


def test_only_its_own_page_may_write_and_only_the_gold_set_is_served(folder):
    with labelling(folder) as url:
        assert url.startswith("http://127.0.0.1:")
        answer = {"frame": 0, "characters": ["cat"]}
        own = {"Origin": url.rsplit("/", 2)[0]}

        def post(headers, **changes):
            return requests.post(f"{url}answers", json=answer | changes, headers=headers).status_code

        rebound = {"Host": "site.example", "Origin": "http://site.example"}
        assert [post(h) for h in ({}, {"Origin": "null"}, {"Origin": "http://127.0.0.1:1"}, rebound)] == [403] * 4
        assert requests.get(url, headers={"Host": "site.example"}).status_code == 403
        wrong = [{"frame": 3}, {"frame": -1}, {"characters": ["dog"]}, {"characters": None}]
        assert [post(own, **change) for change in wrong] == [400] * 4
        for path in ("secret.png", "frames/3", "frames/-1", "frames/%2e%2e/secret.png", "references/2", "gold.jsonl"):
            assert requests.get(url + path).status_code == 404
        assert not (folder / "gold.labels.jsonl").exists()
        assert post(own) == 200
        edited = write_jsonl(folder / "gold.labels.jsonl", [{"image": "b.png", "characters": []}])
        assert post(own) == 409 and jsonl(edited) == [{"image": "b.png", "characters": []}]
