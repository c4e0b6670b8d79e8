"""Giving credentials back to the vault when the step that took them never sent them."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from zerortt.store.vault import StoredCredential, Vault


class LendingVault(Vault):
    """A vault that remembers what each target's step has taken, until that step ends."""

    def __init__(self, db: Path, run: int) -> None:
        super().__init__(db, run)
        self._lent: dict[int, list[StoredCredential]] = {}
        self._sent: dict[int, set[str]] = {}

    @property
    def has_lent(self) -> bool:
        return bool(self._lent)

    def note_sent(self, target: int, mechanism: str) -> None:
        if target in self._lent:
            self._sent.setdefault(target, set()).add(mechanism)

    def take(self, target: int, round: int) -> list[StoredCredential]:
        taken = super().take(target, round)
        self._lent[target] = [replace(held, first_round=round, last_round=round) for held in taken]
        return taken

    def give_back(self, target: int, spent: Collection[str]) -> set[str]:
        """Hold the credentials again, for the same round, except those of `spent` mechanisms. Gives the mechanisms."""
        self.put([(target, unsent := self._unsent(target, spent), ())])
        return {held.credential.mechanism for held in unsent}

    def give_back_all(self) -> None:
        """Hold again what the steps of an interrupted run had not sent. Every connection must have been noted."""
        self.put([(target, self._unsent(target, self._sent.get(target, ())), ()) for target in list(self._lent)])

    def write_off(self, target: int) -> None:
        self._lent.pop(target, None)
        self._sent.pop(target, None)

    def _unsent(self, target: int, spent: Collection[str]) -> list[StoredCredential]:
        unsent = [held for held in self._lent.get(target, ()) if held.credential.mechanism not in spent]
        self.write_off(target)
        return unsent
