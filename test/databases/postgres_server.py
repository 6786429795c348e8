"""A PostgreSQL server of the tests' own, which listens only on a socket in a private folder."""

import os
import pwd
import shutil
import tempfile
from pathlib import Path

from support import run

USER = "duckstring"


class PostgresServer:
    def __init__(self, programs):
        self.programs = programs.resolve()
        self.is_running = False

    def __enter__(self):
        # A socket's path must be short, and pytest's folders are closed to other users.
        self.folder = Path(tempfile.mkdtemp(prefix="duckstring-pg-"))
        self.account = {}
        try:
            if os.geteuid() == 0:
                self._hand_to("nobody")
            self._run(
                "initdb", "-U", USER, "--auth=trust", "--no-sync", "--no-locale", "-E", "UTF8"
            )
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def _hand_to(self, name):
        """PostgreSQL refuses to run as root, and another user may not reach root's files."""
        user = pwd.getpwnam(name)
        os.chown(self.folder, user.pw_uid, user.pw_gid)
        self.account = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
        if not all(folder.stat().st_mode & 0o001 for folder in self.programs.parents):
            copy = shutil.copytree(self.programs.parent, self.folder / "programs", symlinks=True)
            self.programs = copy / self.programs.name

    def _run(self, program, *arguments):
        data = self.folder / "data"
        run(self.programs / program, "-D", data, *arguments, cwd=self.folder, **self.account)

    def start(self):
        if not self.is_running:
            options = f"-c listen_addresses='' -c fsync=off -k '{self.folder}'"
            self._run("pg_ctl", "-w", "-l", self.folder / "log", "-o", options, "start")
            self.is_running = True

    def stop(self):
        if self.is_running:
            self._run("pg_ctl", "-w", "-m", "fast", "stop")
            self.is_running = False

    @property
    def address(self):
        return f"host={self.folder} user={USER} dbname=postgres"

    def execute(self, sql):
        psql = [self.programs / "psql", "-XAt", "-v", "ON_ERROR_STOP=1", "-d", self.address]
        return run(*psql, input=sql).strip()

    def dump(self):
        """The SQL that makes its tables again."""
        return run(self.programs / "pg_dump", "-d", self.address, "-t", "public.*")
