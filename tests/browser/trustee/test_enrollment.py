"""Downloading the blank file, making a key, and unlocking the saved file."""

import json
import re
import unicodedata

from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.pbkdf2 import PBKDF2HMAC
from playwright.sync_api import expect

from survey.common.hpke import SurveyKeyPair
from survey.questionnaire.collection_modes.trustee import TrusteeConfig
from survey.web.trustee.trustee_file import check_trustee_file, render_trustee_file
from tests.harness.chromium import PHONE_VIEWPORT, assert_accessible, expect_text
from tests.harness.trustee import TRUSTEE_PUBLIC_KEY
from tests.harness.trustee_page import PASSPHRASE, enroll_trustee, save_download, write_blank_file


def test_served_page_only_offers_itself_for_download(create_page, site, tmp_path):
    page = create_page(viewport=PHONE_VIEWPORT)
    page.goto(f"{site.url}/s/_/trustee")
    expect_text(page, "First, save this page on your computer")
    expect(page.locator("input:visible")).to_have_count(0)
    assert_accessible(page)
    assert save_download(page, "#download-file", tmp_path).read_bytes() == render_trustee_file()


def test_public_key_is_shown_only_by_the_saved_file_with_its_passphrase(create_page, tmp_path):
    page = create_page(viewport=PHONE_VIEWPORT)
    page.goto(write_blank_file(tmp_path).as_uri())
    for first, second, message in [
        ("short", "short", "needs at least 12 characters"),
        (PASSPHRASE, f"{PASSPHRASE}s", "The two passphrases differ"),
    ]:
        page.fill("#new-passphrase", first)
        page.fill("#repeated-passphrase", second)
        page.click("#enroll")
        expect_text(page, message)
    assert_accessible(page)
    page.fill("#repeated-passphrase", PASSPHRASE)
    page.select_option("#language", "ar")
    path = save_download(page, "#enroll", tmp_path)
    content = path.read_bytes()
    public_key = check_trustee_file(content)
    assert public_key not in page.content()
    assert save_download(page, "#save-again", tmp_path).read_bytes() == content

    page.goto(path.as_uri())
    page.fill("#passphrase", PASSPHRASE.upper())
    page.click("#unlock")
    expect_text(page, "That passphrase doesn't unlock this file")
    expect(page.locator("#public-key")).to_be_empty()
    page.fill("#passphrase", unicodedata.normalize("NFD", PASSPHRASE))
    page.keyboard.press("Enter")
    expect_text(page, public_key)
    expect_text(page, TrusteeConfig(name="Council", public_key=public_key).key_id)
    assert_accessible(page)


def test_key_is_encrypted_and_its_public_key_is_authenticated(create_page, tmp_path):
    page = create_page()
    path, public_key = enroll_trustee(page, tmp_path)
    html = path.read_text("utf-8")
    fields = json.loads(re.search('"key-slot">(.*?)<', html)[1])
    block = {name: bytes.fromhex(value) for name, value in fields.items()}
    cipher = AESGCM(PBKDF2HMAC(SHA256(), 32, block["salt"], 600_000).derive(PASSPHRASE.encode()))
    secret = cipher.decrypt(block["iv"], block["encryptedKey"], block["publicKey"])
    assert SurveyKeyPair(secret).public_key.hex() == public_key

    path.write_text(html.replace(public_key, TRUSTEE_PUBLIC_KEY), "utf-8")
    page.reload()
    page.fill("#passphrase", PASSPHRASE)
    page.click("#unlock")
    expect_text(page, "That passphrase doesn't unlock this file")


def test_browser_chooses_the_language_and_the_switch_translates_an_error(create_page, tmp_path):
    page = create_page(locale="ar-EG")
    page.goto(write_blank_file(tmp_path).as_uri())
    expect(page.locator("html")).to_have_attribute("dir", "rtl")
    page.get_by_role("button", name="إنشاء مفتاحي").click()
    page.select_option("#language", "de")
    expect(page.locator("html")).to_have_attribute("dir", "ltr")
    expect_text(page, "Die Passphrase braucht mindestens 12 Zeichen.")


def test_policy_blocks_an_altered_script_and_the_page_says_so(create_page, tmp_path):
    path = write_blank_file(tmp_path)
    path.write_bytes(path.read_bytes().replace(b"600_000", b"1"))
    page = create_page()
    page.goto(path.as_uri())
    expect_text(page, "This page could not start")
    expect(page.locator("input:visible")).to_have_count(0)
