"""Usage: etcd_proxy.py PORT MISHAP

Passes requests on to the etcd on this host's port 2379, but lets one of them go wrong, and then
prints the mishap's name. It prints "ready" first. With "refusal-of-3.6" it only refuses, in the
form of that release, which has no field "error".
"""

import base64
import http.client
import http.server
import json
import sys

PORT, MISHAP = int(sys.argv[1]), sys.argv[2]


def post(path, body):
    connection = http.client.HTTPConnection("127.0.0.1", 2379)
    connection.request("POST", path, body)
    answer = connection.getresponse()
    return answer.status, answer.read()


def values_written(body):
    puts = [each.get("request_put") for each in json.loads(body).get("success", [])]
    return [json.loads(base64.b64decode(put["value"])) for put in puts if put]


class Proxy(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    mishap = MISHAP
    held = None

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        written = values_written(body)
        if Proxy.mishap == "late-write" and len(written) == 1 and not Proxy.held:
            Proxy.held = body
            self.answer(503, b"")
            return
        if Proxy.mishap == "refusal-of-3.6":
            self.answer(400, b'{"code":3,"message":"etcdserver: user name is empty"}')
            return
        status, answer = post(self.path, body)
        if Proxy.mishap == "expired-lease" and self.path.endswith("grant"):
            post("/v3/lease/revoke", json.dumps({"ID": json.loads(answer)["ID"]}))
            self.note_mishap()
        elif Proxy.mishap == "late-write" and written and written[-1]["ranks_may_run"]:
            post(self.path, Proxy.held)
            self.note_mishap()
        elif Proxy.mishap == "lost-answer" and written:
            self.note_mishap()
            self.close_connection = True
            return
        self.answer(status, answer)

    def answer(self, status, body):
        self.send_response_only(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def note_mishap(self):
        print(MISHAP, flush=True)
        Proxy.mishap = None


server = http.server.ThreadingHTTPServer(("0.0.0.0", PORT), Proxy)
print("ready", flush=True)
server.serve_forever()
