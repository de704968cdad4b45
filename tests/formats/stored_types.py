"""The type that decodes each kind of stored value today. Update an import when a class moves."""

from pliant.core.browser.edit_history import EditReference
from pliant.core.services.trust.directory_trust import TrustRecord
from pliant.core.views.save_store import Save, StoredViewState
from pliant.protocol.events import StoredEvent
from pliant.protocol.requests.approvals import Approval
from pliant.providers.credentials import Credential
from pliant.store.event_codec import TurnFinishedWithDraft
from pliant.workspace.changeset import TreeChange
from pliant.workspace.drafts.clone.manifest import CloneManifest
from pliant.workspace.drafts.state import DraftState
from pliant.workspace.drafts.store import LiveRecord
from pliant.workspace.identity.registry_files import WorkspaceRecord
from pliant.workspace.undo.history import _PendingWrite, _StepIndex
from pliant.workspace.undo.snapshot import _SnapshotState

STORED_TYPES = {
    "event": StoredEvent,
    "save": Save,
    "view memory": StoredViewState,
    "approval": Approval,
    "trust": TrustRecord,
    "page edit": EditReference,
    "credential": Credential,
    "draft": DraftState,
    "clone manifest": CloneManifest,
    "history index": _StepIndex,
    "history step": TreeChange,
    "history journal": _PendingWrite,
    "write-mode snapshot": _SnapshotState,
    "workspace record": WorkspaceRecord,
    "live draft": LiveRecord,
    "compact turn event": TurnFinishedWithDraft,
}
