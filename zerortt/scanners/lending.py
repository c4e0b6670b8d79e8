"""Giving credentials back to the vault when the step that took them never sent them."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from zerortt.store.vault import Held, Vault


class LendingVault(Vault):
    """A vault that remembers what each target's step has taken, until that step ends."""

    def __init__(self, db: Path, run: int) -> None:
        super().__init__(db, run)
        self._lent: dict[int, list[Held]] = {}

    def take(self, target: int, round: int) -> list[Held]:
        taken = super().take(target, round)
        self._lent[target] = [replace(held, first_round=round, last_round=round) for held in taken]
        return taken

    def give_back(self, target: int, spent: Collection[str]) -> set[str]:
        """Hold the credentials again, for the same round, except those of `spent` mechanisms. Gives the mechanisms."""
        unsent = [held for held in self._lent.pop(target, ()) if held.credential.mechanism not in spent]
        self.put([(target, unsent, ())])
        return {held.credential.mechanism for held in unsent}

    def write_off(self, target: int) -> None:
        self._lent.pop(target, None)
