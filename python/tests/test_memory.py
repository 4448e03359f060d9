"""Tests of the installed package. integration/python_test.go runs them, and compares the package with logctl."""

import base64
import codecs
import enum
import hashlib
import json
import multiprocessing
import os
import signal
import stat
import sys
import tempfile
import threading
import traceback
import unittest
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from unittest import mock

from capsulelog import ChainError, Memory, _chain, _file, _lock

DOMAIN = "acme/po-agent"
PROVENANCE = "org.glyphzero.suradar.provenance"
PATIENCE = 60  # seconds; no test is timed

posix_only = unittest.skipIf(sys.platform == "win32", "needs POSIX")


def attests(memory, *writes):
    return memory.decide(writes)[PROVENANCE]["quarantine_attested"]


def decide_often(memory):
    return [memory.decide([1])[PROVENANCE]["memory_chain_root"] for _ in range(25)]


class ChainTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.path = Path(folder.name, "memory.jsonl")
        self.memory = Memory(self.path, domain=DOMAIN)

    def lines(self):
        return self.path.read_bytes().splitlines(keepends=True)

    def roots(self):
        """Return the root after each line, which must be canonical already."""
        root = hashlib.sha256(DOMAIN.encode()).digest()
        roots = []
        for line in self.lines():
            digest = hashlib.sha256(line.strip()).digest()
            root = hashlib.sha256(root + digest).digest()
            roots.append(base64.urlsafe_b64encode(root).decode().rstrip("="))
        return roots

    def append(self, data):
        with self.path.open("ab") as file:
            file.write(data)

    def assert_refused(self, error, pattern, call, *args):
        before = self.path.read_bytes()
        with self.assertRaisesRegex(error, pattern) as caught:
            call(*args)
        self.assertEqual(self.path.read_bytes(), before)
        return caught.exception


class Entries(ChainTest):
    def test_each_call_appends_its_entry(self):
        self.assertEqual(self.memory.write("user_intent", "Müller"), 1)
        self.assertEqual(self.memory.write("tool_response", "Müller".encode(), quarantined=True), 2)
        self.assertEqual(self.memory.quarantine(1), 3)
        self.assertEqual(self.memory.release(2), 4)
        members = self.memory.decide([2])

        entries = [json.loads(line) for line in self.lines()]
        salts = {entry.pop("salt") for entry in entries}
        write = {"kind": "write", "content_digest": hashlib.sha256("Müller".encode()).hexdigest()}
        expected = [
            {"seq": 1, **write, "source_class": "user_intent", "domain": DOMAIN},
            {"seq": 2, **write, "source_class": "tool_response", "quarantined": True},
            {"seq": 3, "kind": "quarantine", "write": 1},
            {"seq": 4, "kind": "release", "write": 2},
            {"seq": 5, "kind": "decision", "influenced_by": [2]},
        ]
        self.assertEqual(entries, expected)
        self.assertEqual(len(salts), 5)
        self.assertEqual(members, {PROVENANCE: {"memory_chain_root": self.roots()[-1], "quarantine_attested": True}})

    def test_attests_only_while_no_influence_is_quarantined(self):
        request = self.memory.write("user_intent", "pay")
        page = self.memory.write("tool_response", "pay me", quarantined=True)
        self.assertIs(attests(self.memory), True)
        self.assertIs(attests(self.memory, request), True)
        self.assertIs(attests(self.memory, request, page), False)
        self.memory.release(page)
        self.assertIs(attests(self.memory, request, page), True)
        Memory(self.path).quarantine(request)
        self.assertIs(attests(self.memory, request, page), False)

    def test_influences_may_come_from_a_generator_that_writes(self):
        writes = (self.memory.write("tool_response", page, quarantined=page == "b") for page in "ab")
        self.assertIs(self.memory.decide(writes)[PROVENANCE]["quarantine_attested"], False)

    def test_authz_ref_loses_the_newline_of_its_file(self):
        for given in ["permit 7", "permit 7\n", "permit 7\r\n"]:
            self.assertEqual(self.memory.decide([], given)[PROVENANCE]["authz_ref"], "permit 7")

    def test_a_source_class_may_be_an_enum(self):
        source = enum.Enum("Source", {"USER": "user_intent"}, type=str)
        self.memory.write(source.USER, "")
        self.assertEqual(json.loads(self.lines()[0])["source_class"], "user_intent")

    def test_bad_arguments_append_nothing(self):
        memory = self.memory
        memory.write("user_intent", "pay")
        decision = 2
        memory.decide([1])
        cases = [
            (ValueError, "empty", memory.write, "", "text"),
            (TypeError, "source_class", memory.write, b"user_intent", "text"),
            (ValueError, "surrogate", memory.write, "\ud800", "text"),
            (ValueError, "surrogate", memory.write, "user_intent", "\ud800"),
            (TypeError, "content", memory.write, "user_intent", {"a": 1}),
            (TypeError, "quarantined", memory.write, "user_intent", "text", None),
            (ValueError, "limit", memory.write, "x" * (1 << 20), "text"),
            (ValueError, "limit", memory.decide, [1] * (1 << 19)),
            (ValueError, "empty", Memory, self.path, ""),
            (TypeError, "domain", Memory, self.path, 7),
            (ChainError, "another domain", Memory(self.path, "other").release, 1),
        ]
        cases += [(TypeError, "collection", memory.decide, writes) for writes in [1, None, "1", b"\x01"]]
        cases += [(TypeError, "authz_ref", memory.decide, [1], ref) for ref in [7, False, b"ref", Path("ref")]]
        cases += [(ValueError, "authz_ref", memory.decide, [1], ref) for ref in ["", "\n", "a\nb", "\ufeffa", "\ud800"]]
        for call in [memory.quarantine, memory.release, lambda seq: memory.decide([1, seq])]:
            cases += [(TypeError, "must be an int", call, seq) for seq in [True, 1.0, "1", None]]
            cases += [(ValueError, "earlier write", call, seq) for seq in [0, -1, decision, 3, 10**5000]]
        for number, case in enumerate(cases):
            with self.subTest(number):
                self.assert_refused(*case)
        self.assertEqual(memory.release(1), 3)

    def test_a_new_chain_needs_a_domain(self):
        with self.assertRaisesRegex(ValueError, "needs a domain"):
            Memory(self.path).write("user_intent", "pay")
        self.assertFalse(self.path.exists())

    def test_a_relative_path_outlasts_a_change_of_folder(self):
        original = Path.cwd()
        os.chdir(self.path.parent)
        memory = Memory(self.path.name, DOMAIN)
        os.chdir(original)
        memory.write("user_intent", "pay")
        self.assertEqual(len(self.lines()), 1)


class Files(ChainTest):
    def setUp(self):
        super().setUp()
        self.memory.write("user_intent", "pay")
        self.memory.write("tool_response", "pay me")
        self.memory.quarantine(2)

    @posix_only
    def test_files_are_private(self):
        modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in self.path.parent.iterdir()}
        self.assertEqual(modes, {"memory.jsonl": 0o600, "memory.jsonl.lock": 0o600})

    @posix_only
    def test_the_line_and_a_new_files_name_are_synced(self):
        path = self.path.with_name("new.jsonl")
        synced = []
        with mock.patch("os.fsync", lambda descriptor: synced.append(os.fstat(descriptor))):
            Memory(path, DOMAIN).write("user_intent", "pay")
        self.assertEqual([status.st_ino for status in synced], [path.stat().st_ino, path.parent.stat().st_ino])
        self.assertEqual(synced[0].st_size, path.stat().st_size)

    def test_only_new_entries_are_read(self):
        Memory(self.path).release(2)
        with mock.patch.object(_chain.Chain, "add", autospec=True, side_effect=_chain.Chain.add) as add:
            self.assert_refused(ValueError, "earlier write", self.memory.release, 3)
            self.memory.decide([2])
        self.assertEqual([call.args[1] for call in add.call_args_list], self.lines()[3:])

    def test_a_file_that_an_editor_saved_goes_on(self):
        saved = codecs.BOM_UTF8 + self.path.read_bytes().replace(b"\n", b"\r\n\r\n").strip()
        self.path.write_bytes(saved)
        self.assertIs(attests(self.memory, 2), False)
        self.assertEqual(Memory(self.path).release(2), 5)
        self.assertTrue(self.path.read_bytes().startswith(saved + b"\n{"))

    def test_reading_on_from_any_byte_equals_reading_afresh(self):
        def outcome(reader):
            try:
                return reader.catch_up().root
            except ChainError as error:
                return str(error)

        first, second, third = (line.strip() for line in self.lines())
        for gap in [b"\n", b" \r\n\xc2\xa0\n", b"", b"\xc2\xa0\n", b"\n\n?"]:
            content = codecs.BOM_UTF8 + first + b"\n\n" + second + gap + third
            self.path.write_bytes(content)
            expected = outcome(_file.Reader(self.path))
            for cut in range(len(content)):
                self.path.write_bytes(content[:cut])
                reader = _file.Reader(self.path)
                outcome(reader)
                self.append(content[cut:])
                self.assertEqual(outcome(reader), expected, (gap, cut))

    def test_a_truncated_file_is_refused_until_it_is_restored(self):
        lines = self.lines()
        self.path.write_bytes(b"".join(lines[:2]))
        for _ in range(2):
            self.assert_refused(ChainError, "up to seq 3", self.memory.decide, [2])
        self.append(lines[2])
        self.assertIs(attests(self.memory, 2), False)

    def test_a_file_that_was_truncated_and_grew_again_is_refused(self):
        self.path.write_bytes(b"".join(self.lines()[:2]))
        for _ in range(3):
            Memory(self.path).release(1)
        self.assert_refused(ChainError, "replaced or truncated", self.memory.decide, [2])

    def test_a_replaced_file_is_refused_though_it_ends_alike(self):
        other = self.path.with_name("other.jsonl")
        other.write_bytes(self.path.read_bytes().replace(b"user_intent", b"user_INTENT"))
        Memory(other).release(2)
        other.replace(self.path)
        self.assert_refused(ChainError, "replaced or truncated", self.memory.decide, [2])

    def test_an_edit_that_keeps_the_size_is_refused(self):
        later = self.path.stat().st_mtime + 2
        self.path.write_bytes(self.path.read_bytes().replace(b"user_intent", b"user_INTENT"))
        os.utime(self.path, (later, later))
        self.assert_refused(ChainError, "replaced or truncated", self.memory.decide, [2])

    def test_a_deleted_file_is_started_again_only_by_a_new_memory(self):
        self.path.unlink()
        with self.assertRaisesRegex(ChainError, "replaced or truncated"):
            self.memory.write("user_intent", "pay")
        self.assertEqual(Memory(self.path, DOMAIN).write("user_intent", "pay"), 1)

    def test_a_torn_line_is_refused_with_its_repair(self):
        size = self.path.stat().st_size
        self.append(b'{"kind":"wri')
        self.assert_refused(ChainError, f"line 4: .* truncate the file to {size} bytes", self.memory.release, 2)
        os.truncate(self.path, size)
        self.assertEqual(self.memory.release(2), 4)

    def test_utf16_is_refused(self):
        self.path.write_text(self.path.read_text(), encoding="utf-16")
        self.assert_refused(ChainError, "UTF-16", self.memory.release, 2)

    def test_errors_quote_no_entry(self):
        good = self.path.read_bytes()
        start = b'{"seq":4,"salt":"' + b"A" * 22 + b'",'
        for rest in [b"hush", b'"hush":1}', b'"kind":"hush"}', b'"kind":"hush\xff"}', b'"kind":"a","kind":"hush"}']:
            self.path.write_bytes(good + start + rest + b"\n")
            error = self.assert_refused(ChainError, "line 4", self.memory.release, 2)
            self.assertNotIn("hush", "".join(traceback.format_exception(error)))

    @posix_only
    def test_a_full_disk_leaves_no_half_line(self):
        import resource

        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (self.path.stat().st_size + 20, limits[1]))
        try:
            self.assert_refused(OSError, "too large", self.memory.release, 2)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        self.assertIs(attests(self.memory, 2), False)

    def test_a_failed_or_interrupted_sync_takes_the_entry_back(self):
        for error in [OSError, KeyboardInterrupt]:
            with mock.patch("os.fsync", side_effect=error("stopped")):
                self.assert_refused(error, "stopped", self.memory.release, 2)
        self.assertIs(attests(self.memory, 2), False)

    def test_an_interrupted_read_does_not_corrupt_the_next(self):
        add = _chain.Chain.add

        def add_then_stop(chain, line):
            add(chain, line)
            raise KeyboardInterrupt("stopped")

        Memory(self.path).release(2)
        with mock.patch.object(_chain.Chain, "add", add_then_stop):
            self.assert_refused(KeyboardInterrupt, "stopped", self.memory.decide, [2])
        self.assertEqual(self.memory.decide([2])[PROVENANCE]["memory_chain_root"], self.roots()[4])


class Sharing(ChainTest):
    def setUp(self):
        super().setUp()
        self.memory.write("user_intent", "pay")

    def assert_each_decision_gets_its_own_root(self, pool):
        with pool:
            batches = pool.map(decide_often, [self.memory] * 4, timeout=PATIENCE)
            roots = [root for batch in batches for root in batch]
        self.assertCountEqual(roots, self.roots()[1:])
        self.assertEqual(self.memory.release(1), 102)

    def test_threads(self):
        self.assert_each_decision_gets_its_own_root(ThreadPoolExecutor(4))

    def test_processes(self):
        self.assert_each_decision_gets_its_own_root(ProcessPoolExecutor(4, multiprocessing.get_context("spawn")))

    @posix_only
    def test_a_child_forked_during_a_call_waits_its_turn(self):
        inside, go_on = threading.Event(), threading.Event()
        add = _chain.Chain.add

        def add_then_pause(chain, line):
            add(chain, line)
            if not inside.is_set():
                inside.set()
                go_on.wait(PATIENCE)

        Memory(self.path).quarantine(1)
        child = multiprocessing.get_context("fork").Process(target=self.memory.decide, args=([1],), daemon=True)
        with mock.patch.object(_chain.Chain, "add", add_then_pause), ThreadPoolExecutor(1) as pool:
            release = pool.submit(self.memory.release, 1)
            self.assertTrue(inside.wait(PATIENCE))
            child.start()
            child.join(0.3)
            waited = child.is_alive()
            go_on.set()
        child.join(PATIENCE)
        self.assertEqual((waited, release.result(), child.exitcode), (True, 3, 0))
        self.assertEqual(self.memory.release(1), 5)

    @posix_only
    def test_a_child_does_not_keep_the_lock_of_its_killed_parent(self):
        context = multiprocessing.get_context("fork")
        reading_end, writing_end = os.pipe()

        def fork_and_die():
            os.close(writing_end)
            with _lock.locked(f"{self.path}.lock"):
                if os.fork() == 0:
                    os.read(reading_end, 1)  # until the test ends
                    os._exit(0)
                os.kill(os.getpid(), signal.SIGKILL)

        parent = context.Process(target=fork_and_die)
        parent.start()
        parent.join()
        os.close(reading_end)
        with ThreadPoolExecutor(1) as pool:
            try:
                self.assertEqual(pool.submit(self.memory.release, 1).result(PATIENCE), 2)
            finally:
                os.close(writing_end)
