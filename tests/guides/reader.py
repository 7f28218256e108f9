"""Follows a guide in an empty folder, step by step."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.support.data import ROOT
from tests.support.docs import blocks, page

# These install packages, change the system or reach other machines. `make test-deb` covers the package and its service.
_NOT_RUN = ("sudo ", "make ", "curl ", "ffmpeg ")


class Reader:
    """`swaps` put the test's own addresses in place of the guide's."""

    def __init__(self, guide, folder, swaps, broker=None):
        self.folder, self._broker, self._started, self._variables = folder, broker, [], []
        text = page(f"guides/{guide}.md")
        for theirs, ours in swaps.items():
            assert theirs in text
            text = text.replace(theirs, str(ours))
        self._steps = dict(re.findall(r"^## (\d)\. (.*?)(?=^## |\Z)", text, re.DOTALL | re.MULTILINE))
        self._environment = os.environ | {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "CONFIG": str(ROOT / "config"),
            "XDG_CONFIG_HOME": str(folder),
            "STATE_DIRECTORY": str(folder / "state"),
        }
        for program in ("mosquitto_sub", "mosquitto_pub") if broker else ():
            (folder / program).write_text(f"-p {broker.port}\n")

    def commands(self, step):
        """Saves the step's files, and gives each command when it is due."""
        for language, text in blocks(self._steps.pop(str(step))):
            if named := re.match(r"# (\S+\.(?:yaml|py))\n", text):
                own = f"mqtt: {{url: '{self._broker.url}'}}\n" if self._broker and language == "yaml" else ""
                (self.folder / named[1]).write_text(text + own)
            elif language == "sh":
                found = re.findall(r"^for .*?^done$|^\S(?:\\\n|[^\n])*", text, re.DOTALL | re.MULTILINE)
                yield from (command for command in found if not command.startswith(_NOT_RUN))

    def follow(self, step):
        """What the step's commands printed."""
        return "".join(map(self.run, self.commands(step)))

    def run(self, command):
        if re.match(r"\w+=", command):
            self._variables.append(command)
            return ""
        if command.endswith("&"):
            self.start(command[:-1])
            return ""
        process = self.start(command)
        printed = process.communicate(timeout=120)[0]
        assert process.returncode == 0, f"{command}\n{printed}"
        return printed

    def start(self, command):
        if self._broker and re.match("inferd (send|status)", command):
            command += f" --broker {self._broker.url}"
        script = "\n".join([*self._variables, command if command.startswith("for ") else f"exec {command}"])
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        self._started.append(subprocess.Popen(["sh", "-ec", script], cwd=self.folder, env=self._environment, **pipes))
        return self._started[-1]

    def __enter__(self):
        return self

    def __exit__(self, error, *_):
        for process in self._started:
            process.terminate()
        for process in self._started:
            with process:
                print("" if process.stdout.closed else process.stdout.read()[-3000:])
        assert error or not self._steps, f"steps {[*self._steps]} were not followed"
