"""A real slurmdbd and MariaDB on loopback, for a lab whose sacct works."""

import getpass

from tests.support.required import free_port, wait_until


def start_accounting(lab):
    """Once munged listens. Returns the lines for slurm.conf."""
    folder, user, database_port, port = lab.folder, getpass.getuser(), free_port(), free_port()
    (folder / "database").mkdir()
    options = [f"--datadir={folder}/database", f"--socket={folder}/database.sock", f"--pid-file={folder}/database.pid"]
    options += [f"--user={user}", "--skip-grant-tables", "--bind-address=127.0.0.1", f"--port={database_port}"]
    lab.spawn("database", "mariadbd", "--no-defaults", *options, "--innodb-flush-log-at-trx-commit=0")
    wait_until((folder / "database.sock").exists, "MariaDB listens", 60)
    settings = folder / "slurmdbd.conf"
    settings.write_text(
        f"AuthInfo=socket={folder}/munge.sock\nDbdHost=localhost\nDbdAddr=127.0.0.1\nDbdPort={port}\nSlurmUser={user}\n"
        f"CommunicationParameters=NoInAddrAny\nPidFile={folder}/accounting.pid\nStorageType=accounting_storage/mysql\n"
        f"StorageHost=127.0.0.1\nStoragePort={database_port}\nStorageUser=root\n"
    )
    settings.chmod(0o600)
    lab.spawn("accounting", "slurmdbd", "-D")
    wait_until(lambda: " started" in (folder / "accounting.log").read_text(), "slurmdbd listens", 60)
    return [
        "AccountingStorageType=accounting_storage/slurmdbd",
        "AccountingStorageHost=127.0.0.1",
        f"AccountingStoragePort={port}",
        f"AccountingStoragePass={folder}/munge.sock",
    ]
