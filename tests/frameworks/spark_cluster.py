"""A Spark standalone cluster on a sandbox: the master and a driver on the head, two executors."""

import json
import subprocess

from examples import TIMEOUT, packages_of

from processes import wait_until
from sandbox import CHECKOUT, HOME

_MASTER = "spark://head:7077"

# A driver takes long to start, so one serves all tests: a line of JSON in, a line of JSON out.
_DRIVER = """
import contextlib, io, json, os, sys
from pyspark.sql import SparkSession
from dlrun_spark import TorchDistributor

spark = SparkSession.builder.getOrCreate()
for line in sys.stdin:
    printed, error = io.StringIO(), None
    try:
        with contextlib.redirect_stdout(printed):
            exec(json.loads(line), dict(globals()))
    except Exception as raised:
        error = str(raised)
    with open("answers", "a") as answers:
        print(json.dumps([printed.getvalue(), error]), file=answers)
"""

_SETTINGS = f"""
spark.master {_MASTER}
spark.driver.host head
spark.ui.enabled false
spark.master.rest.enabled false
spark.executor.memory 512m
spark.scheduler.barrier.maxConcurrentTasksCheck.interval 1s
spark.scheduler.barrier.maxConcurrentTasksCheck.maxFailures {TIMEOUT}
"""


class SparkCluster:
    """Ends with its sandbox. Only the driver has dlrun_spark; everything has PyTorch."""

    def __init__(self, hosts, python):
        self.hosts = hosts
        self._asked = 0
        spark_home = packages_of(python) / "pyspark"
        hosts.write("conf/spark-defaults.conf", _SETTINGS)
        hosts.write("answers", "")
        self._env = {
            "SPARK_HOME": spark_home,
            "SPARK_CONF_DIR": f"{HOME}/conf",
            "PYSPARK_PYTHON": python,
            # These are short-lived, and six of them share the machine.
            "JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        }
        daemon = f"{spark_home}/bin/spark-class org.apache.spark.deploy"
        self._start("master", "head", f"{daemon}.master.Master --host head")
        install = f"{python} -m pip install --no-index --no-build-isolation --target=site"
        hosts.run(f"{install} {CHECKOUT}/launcher/python/spark", timeout=TIMEOUT, check=True)
        wait_until(lambda: "ALIVE" in self.log("master"), "Spark's master", TIMEOUT)
        for host in ("n1", "n2"):
            worker = f"{daemon}.worker.Worker --cores 1 --memory 1g --work-dir /tmp/work {_MASTER}"
            self._start(host, host, worker)
        script = hosts.write("site/driver.py", _DRIVER)
        self._driver = self._start("driver", "head", f"{python} {script}")

    def _start(self, name, host, command):
        self.hosts.write(f"{name}.log", "")
        env = self._env | {"SPARK_LOCAL_IP": self.hosts.config.address(host)}
        line = f"exec {command} >>{name}.log 2>&1"
        return self.hosts.spawn(line, host, env=env, stdin=subprocess.PIPE)

    def log(self, name="driver"):
        return self.hosts.outside(f"{name}.log").read_text(errors="replace")

    def submit(self, code):
        """Has the driver start on `code`, which can use os, spark and TorchDistributor."""
        self._asked += 1
        print(json.dumps(code), file=self._driver.stdin, flush=True)

    def answer(self):
        """What the last code printed, and the text of its exception or None."""

        def last_answer():
            assert self._driver.poll() is None, self.log()
            return self.hosts.outside("answers").read_text().split("\n")[self._asked - 1 : -1]

        return tuple(json.loads(wait_until(last_answer, "the driver's answer", TIMEOUT)[0]))

    def run(self, code):
        self.submit(code)
        return self.answer()
