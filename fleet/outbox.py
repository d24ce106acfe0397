"""A worker's finished results, kept on its own disk until the store has them. Every call blocks."""

import os
import secrets
from contextlib import suppress
from pathlib import Path

from verilane.contracts.fleet import Receipt
from verilane.contracts.orders import Delivery
from verilane.fleet.archives import pack_bundle
from verilane.fleet.orders import find_receipt
from verilane.fleet.store import SharedStore, StoreUnavailableError
from verilane.host.caches import cache_key
from verilane.host.files import entries, remove_tree
from verilane.host.places import state_dir
from verilane.runs.bundle import new_record
from verilane.runs.shelves import LEAVING


def _outbox(store: SharedStore) -> Path:
    return state_dir() / "outbox" / cache_key(store.url)


def keep(store: SharedStore, receipt: Receipt, bundle: Path) -> None:
    """Move a finished run from this machine's history to the outbox."""
    with new_record(_outbox(store) / f"{receipt.job_id}.{receipt.run_id}") as draft:
        pack_bundle(bundle, draft / "bundle")
        (draft / "receipt").write_text(receipt.model_dump_json())
    discard(bundle)


def deliver(store: SharedStore, job_id: str) -> Receipt | None:
    """Upload what is kept for this job, if anything. Returns the job's one result, whoever gave it."""
    for folder in (Path(each) for each in entries(_outbox(store)) if each.name.startswith(f"{job_id}.")):
        try:
            kept = Receipt.model_validate_json((folder / "receipt").read_bytes())
            delivery = Delivery(**dict(kept), bundle=store.put_file(folder / "bundle"))
        except (FileNotFoundError, ValueError):  # Another process was quicker, or a power cut emptied it.
            pass
        except StoreUnavailableError:
            if folder.exists():
                raise
        else:
            store.create(f"results/{job_id}", delivery.model_dump_json().encode())
        discard(folder)
    return find_receipt(store, job_id)


def deliver_kept(store: SharedStore) -> list[Receipt]:
    """Upload all that an outage has held back. A worker calls it when it starts, and now and then."""
    jobs = {each.name.partition(".")[0] for each in entries(_outbox(store))} - {""}
    return [receipt for job_id in sorted(jobs) if (receipt := deliver(store, job_id))]


def discard(folder: Path) -> None:
    with suppress(FileNotFoundError):
        os.rename(folder, leaving := folder.with_name(LEAVING + secrets.token_hex(8)))
        remove_tree(leaving)
