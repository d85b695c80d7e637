"""Poll each survey's collector, and forward its batches. Every step is safe to retry."""

import threading
import time
from collections.abc import Collection

from survey.common import relay_protocol
from survey.common.log_redaction import format_redacted_error, log_warning
from survey.errors import SurveyError
from survey.relay import collector_client, relay_store
from survey.relay.collector_client import BatchRejectedError, PublishedDesign
from survey.relay.relay_store import Channel
from survey.storage.database import Database

POLL_INTERVAL_SECONDS = 1.0
# Batches can be large, so a rejected batch is not retried immediately.
REJECTION_BACKOFF_SECONDS = 15.0
# Sending the count after every entry would reveal to the collector when each respondent submitted.
STATUS_INTERVAL_SECONDS = 10.0


class Forwarder:
    """Synchronizes the relay's channels with the collectors at `survey_urls`."""

    def __init__(self, database: Database, survey_urls: Collection[str]) -> None:
        self._database, self._survey_urls = database, survey_urls
        self._signing_key = relay_store.load_or_create_signing_key(database)
        self.public_key = self._signing_key.public_key().public_bytes_raw().hex()
        self._rewritten_channels: set[str] = set()
        self._status_due_times: dict[str, float] = {}

    def run(self) -> None:
        """Poll forever, with one thread per survey, so that a slow collector delays no other."""
        threads = [
            threading.Thread(target=self._poll_survey, args=[survey_url], daemon=True)
            for survey_url in self._survey_urls
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    def sync_survey(self, survey_url: str) -> str:
        """Update the survey's channel, send its batches and counts, and return a status message."""
        try:
            design = collector_client.fetch_design(survey_url)
            channel = self._update_channel(survey_url, design)
        finally:
            # Also when the collector is unreachable, or the pool would grow without bound.
            self._create_batches(survey_url)
        if channel:
            self._deliver_batches(channel)
            self._send_status_if_due(channel)
        return self._describe_survey_state(survey_url, design, channel)

    def _poll_survey(self, survey_url: str) -> None:
        last_message = ""
        while True:
            delay_seconds = POLL_INTERVAL_SECONDS
            try:
                message = self.sync_survey(survey_url)
            except BatchRejectedError as error:
                message = str(error)
                delay_seconds = REJECTION_BACKOFF_SECONDS
            except Exception as error:
                message = format_redacted_error(error)
            # Log only changes. With a line per batch, journal timestamps would reveal its time.
            if message != last_message:
                last_message = message
                log_warning(f"{survey_url}: {message}")
            time.sleep(delay_seconds)

    def _update_channel(self, survey_url: str, design: PublishedDesign | None) -> Channel | None:
        """Store the state from `design`, and return the survey's channel, if it has one.

        The batch size and entry size are stored only when the channel is created.
        """
        relay_config = design.find_relay_config(self.public_key) if design else None
        channel_name = relay_config.channel if relay_config else None
        with self._database.begin_write() as connection:
            for other_channel in relay_store.list_channels_for_url(connection, survey_url):
                if other_channel.name != channel_name and other_channel.state != "missing":
                    relay_store.set_channel_state(connection, other_channel.name, "missing")
            if not (design and relay_config and channel_name):
                return None
            channel = relay_store.find_channel(connection, channel_name)
            if channel is None:
                if design.opens_later:
                    return None
                channel = Channel(
                    channel_name, survey_url, relay_config.batch, relay_config.entry_bytes
                )
                relay_store.insert_channel(connection, channel)
            elif channel.link != survey_url:
                if channel.link in self._survey_urls:
                    raise SurveyError(
                        f"This survey uses the same channel as {channel.link}. "
                        "Pass only one of the two links to --survey."
                    )
                relay_store.set_channel_url(connection, channel_name, survey_url)
            if channel.state != design.state:
                relay_store.set_channel_state(connection, channel_name, design.state)
                self._rewritten_channels.discard(channel_name)
                self._status_due_times.pop(channel_name, None)
            return relay_store.find_channel(connection, channel_name)

    def _create_batches(self, survey_url: str) -> None:
        with self._database.begin_write() as connection:
            for channel in relay_store.list_channels_for_url(connection, survey_url):
                relay_store.create_batches_from_pool(connection, channel)
        self._database.truncate_wal()

    def _deliver_batches(self, channel: Channel) -> None:
        """Send and delete each batch. The collector deduplicates by content, so a retry is safe."""
        with self._database.begin_read() as connection:
            digests = relay_store.list_undelivered_batch_digests(connection, channel.name)
        for digest in digests:
            with self._database.begin_read() as connection:
                batch = relay_store.read_batch(connection, channel.name, digest)
            if batch:
                signature = self._signing_key.sign(
                    relay_protocol.build_batch_message(channel.name, batch)
                )
                permit = self._signing_key.sign(
                    relay_protocol.build_permit_message(channel.name, len(batch))
                )
                collector_client.send_batch(channel.link, batch, signature, permit)
                self._status_due_times.pop(channel.name, None)
                with self._database.begin_write() as connection:
                    relay_store.delete_batch(connection, channel.name, digest)
        # Rewrite the file after closing: its page layout would reveal the keys' arrival order.
        needs_rewrite = channel.state == "closed" and channel.name not in self._rewritten_channels
        if needs_rewrite and self._database.rewrite_files():
            self._rewritten_channels.add(channel.name)
        self._database.truncate_wal()

    def _send_status_if_due(self, channel: Channel) -> None:
        """Send the channel's signed counts to the collector, if they are due."""
        if time.monotonic() < self._status_due_times.get(channel.name, 0):
            return
        with self._database.begin_read() as connection:
            pooled_count = relay_store.count_pooled_entries(connection, channel.name)
        status_json = (
            relay_protocol.RelayStatus(waiting=pooled_count, crowded=channel.crowded)
            .model_dump_json()
            .encode()
        )
        signature = self._signing_key.sign(
            relay_protocol.build_status_message(channel.name, status_json)
        )
        collector_client.send_relay_status(channel.link, status_json, signature)
        self._status_due_times[channel.name] = time.monotonic() + STATUS_INTERVAL_SECONDS

    def _describe_survey_state(
        self, survey_url: str, design: PublishedDesign | None, channel: Channel | None
    ) -> str:
        if channel:
            message = f"{channel.state.title()}, with batches of at least {channel.batch:,}."
        elif design and design.find_relay_config(self.public_key):
            message = "Waiting for its opening time."
        elif design:
            message = "It does not name this relay's key. Give the researchers the key."
        else:
            message = "No survey is open there. Waiting for one."
        with self._database.begin_read() as connection:
            missing_channels = [
                url_channel
                for url_channel in relay_store.list_channels_for_url(connection, survey_url)
                if url_channel.state == "missing"
            ]
        return message + "".join(
            " An earlier survey at this link is missing. "
            f"If it was permanently deleted, run: survey relay --forget {url_channel.name}"
            for url_channel in missing_channels
        )
