"""Enrollment, a count and the ledger in Firefox. They share one test, since it is slow to start."""

import json

from survey.services.counting import responses
from survey.web.trustee.trustee_file import check_trustee_file
from tests.harness.firefox import ENTER_KEY, launch_firefox
from tests.harness.processes import wait_until
from tests.harness.trustee_page import PASSPHRASE, write_blank_file


def wait_for_download(path):
    wait_until(
        lambda: path.exists() and path.stat().st_size and not any(path.parent.glob("*.part"))
    )
    return path.read_bytes()


def unlock_file(tab, path):
    tab.goto(path.as_uri())
    tab.click("#passphrase")
    tab.send_keys(PASSPHRASE + ENTER_KEY)
    tab.expect_text("Your past counts")


def test_trustee_enrolls_and_counts_from_disk(create_request, sqlite_database, tmp_path):
    profile_directory, download_directory = tmp_path / "profile", tmp_path / "downloads"
    profile_directory.mkdir()
    download_directory.mkdir()
    preferences = {
        "browser.download.folderList": 2,
        "browser.download.dir": str(download_directory),
        "browser.download.alwaysOpenPanel": False,
    }
    (profile_directory / "user.js").write_text(
        "".join(
            f'user_pref("{name}", {json.dumps(value)});\n' for name, value in preferences.items()
        )
    )
    file_path = download_directory / "my-trustee-file.html"
    with launch_firefox(profile_directory) as tab:
        tab.goto(write_blank_file(tmp_path).as_uri())
        for selector in ("#new-passphrase", "#repeated-passphrase"):
            tab.click(selector)
            tab.send_keys(PASSPHRASE)
        tab.click("#enroll", click_count=2)
        public_key = check_trustee_file(wait_for_download(file_path))
        study, request_path = create_request(public_key)

        unlock_file(tab, file_path)
        tab.expect_text(public_key)
        tab.set_input_file("#request-file", request_path)
        tab.click("#history-complete")
        tab.click("#count")
        tab.click("#save-response")
        response = wait_for_download(download_directory / "habits.response")

        unlock_file(tab, file_path)
        tab.set_input_file("#request-file", request_path)
        tab.expect_text("You already counted this request")
    assert len(list(download_directory.iterdir())) == 2
    count = responses.apply_response(sqlite_database, study, response)
    assert sorted(stratum.opened_count for stratum in count.strata) == [1, 4]
