"""Playwright helpers that use the trustee's file from disk, as a trustee does."""

from playwright.sync_api import expect

from survey.web.trustee.trustee_file import render_trustee_file

PASSPHRASE = "maple orbit lantern café river"


def save_download(page, selector, directory):
    """Click `selector`, and return the path in `directory` of the file that it downloads."""
    with page.expect_download() as download_info:
        page.click(selector)
    path = directory / download_info.value.suggested_filename
    download_info.value.save_as(path)
    return path


def write_blank_file(directory):
    path = directory / "trustee-setup.html"
    path.write_bytes(render_trustee_file())
    return path


def enroll_trustee(page, directory):
    """Make a key, and return the saved file's path and the public key that it shows."""
    page.goto(write_blank_file(directory).as_uri())
    page.fill("#new-passphrase", PASSPHRASE)
    page.fill("#repeated-passphrase", PASSPHRASE)
    path = save_download(page, "#enroll", directory)
    unlock_trustee_file(page, path)
    return path, page.inner_text("#public-key")


def unlock_trustee_file(page, path):
    page.goto(path.as_uri())
    page.fill("#passphrase", PASSPHRASE)
    page.click("#unlock")
    expect(page.locator("#choose-request")).to_be_visible()


def choose_request(page, request_path):
    with page.expect_file_chooser() as chooser_info:
        page.click("#choose-request")
    chooser_info.value.set_files(request_path)


def confirm_count(page):
    """Answer that no past count is missing, and start counting the request under review."""
    page.check("#history-complete")
    page.click("#count")


def count_with_trustee_file(page, path, request_path, timeout_seconds=120):
    """Count a new request with the file at `path`. Return the response's path, beside it."""
    unlock_trustee_file(page, path)
    choose_request(page, request_path)
    confirm_count(page)
    outcome = page.locator("#save-response, #error").filter(visible=True)
    expect(outcome).to_be_visible(timeout=1000 * timeout_seconds)
    expect(page.locator("#error")).to_be_empty()
    return save_download(page, "#save-response", request_path.parent)
