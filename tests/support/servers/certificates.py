"""Certificates for a test's own servers and clients, from the openssl command."""

from sandbox import HEAD, HOME

DIRECTORY = f"{HOME}/pki"

_SCRIPT = f"""
set -e; mkdir -p {DIRECTORY}; cd {DIRECTORY}
make() {{
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 \
        -keyout $1.key -out $1.pem -subj $2 "${{@:3}}"
}}
sign() {{ make $2 $3 -CA $1.pem -CAkey $1.key -addext basicConstraints=CA:FALSE "${{@:4}}"; }}
make ca /CN=ca
make other-ca /CN=other-ca
sign ca server /O=etcd -addext subjectAltName=DNS:{HEAD},IP:127.0.0.1
sign ca client /O=client
sign ca named /CN=ada
sign other-ca stranger /O=client
openssl pkey -in client.key -aes128 -passout pass:word -out locked.key
openssl genrsa -traditional -out tokens.key 2048
openssl rsa -in tokens.key -pubout -out tokens.pub
"""


def make_certificates(cluster):
    """Leaves NAME.pem and NAME.key in DIRECTORY, unless they are there.

    `ca` has signed `server`, `client`, and `named`, which alone of these has a Common Name.
    `other-ca` has signed `stranger`. `locked.key` is the client's key under a passphrase.
    """
    if not cluster.outside(f"{DIRECTORY}/tokens.pub").exists():
        cluster.run(["bash", "-c", _SCRIPT], check=True)
