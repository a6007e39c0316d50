"""What rank 0 does for all: rounds of pairs on each rail, and then one all-reduce."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from gpu_fryer import hostlist
from gpu_fryer.evidence.limits import MIN_SHARE_OF_USUAL
from gpu_fryer.network import limits
from gpu_fryer.network.members import Member, Members
from gpu_fryer.network.messages import Go, Prepared, RailsFound, Reported, Round, Task, Welcome
from gpu_fryer.network.pairing import MAX_ROUNDS, Pairing
from gpu_fryer.network.placement import Placement
from gpu_fryer.records.network_events import (
    MAX_TEXT_CHARS,
    AllReduce,
    Ending,
    NetworkJoined,
    NodesMissing,
    Rail,
    RailResult,
    RailTest,
    Transfer,
)

_LOST = Transfer(ending="not run", detail="a node was lost")
_SHARED = "it was slow, but may have carried the data of a rail that was bypassed"
# Of the endings of a group's ranks, the first of these is the group's.
_DECISIVE: tuple[Ending, ...] = ("bypassed", "not run", "wrong", "failed", "no result", "passed")


class _End(NamedTuple):
    member: Member
    place: int
    rail: Rail


class _Pair(NamedTuple):
    pairing: Pairing
    numbers: tuple[int, int]
    ends: list[_End]

    def kind(self, transfers: Sequence[Transfer]) -> Hashable:
        """Pairs of one kind should be equally fast."""
        through_the_host = any(each.gpu_direct is False for each in transfers)
        return self.ends[0].rail.rdma, max(end.rail.gbps for end in self.ends), through_the_host


def _together(transfers: Sequence[Transfer]) -> Transfer:
    worst = min(transfers, key=lambda each: _DECISIVE.index(each.ending))
    ending = "failed" if worst.ending == "no result" else worst.ending
    return replace(worst, ending=ending, bytes_per_s=min(each.bytes_per_s for each in transfers))


class Coordinator:
    def __init__(self, members: Members, placement: Placement, seed: int, simulated: bool) -> None:
        self._members, self._placement = members, placement
        self._seed, self._simulated = seed, simulated
        self._usual: dict[Hashable, float] = {}
        self._groups_made = 0

    async def run(self, join_s: float) -> None:
        members = self._members
        await members.wait_for_all(join_s)
        for member in members.present:
            member.connection.send(Welcome(members.local_address))
        found = await members.answers(members.present, RailsFound, limits.START_S + limits.SPARE_S)
        counts = Counter(len(each.rails) for each in found.values() if each.rails)
        usual_rails = max(counts, key=lambda count: (counts[count], count), default=0)
        lines: defaultdict[int, dict[int, _End]] = defaultdict(dict)
        for member, each in found.items():
            member.connection.send(NetworkJoined(each.rails, usual_rails))
            for place, rail in enumerate(each.rails):
                line, number = (
                    (0, place) if self._placement.node_count == 1 else (place, member.rank)
                )
                lines[line][number] = _End(member, place, rail)

        pairings = {Pairing(ends): ends for ends in lines.values()}
        for number in range(1, MAX_ROUNDS + 1):
            await self._test_pairs(number, pairings)
        failed = set()
        for pairing, ends in pairings.items():
            for number, (member, _, rail) in ends.items():
                member.connection.send(RailResult(rail.name, pairing.state(number)))
                failed |= (
                    {member} if pairing.state(number) not in ("passed", "not repeated") else set()
                )
        passed = [m for m in members.present if m in found and found[m].rails and m not in failed]
        if len(passed) > 1:
            await self._all_reduce({member: found[member] for member in passed})
        self._name_the_missing()
        await members.say_goodbye()

    async def _test_pairs(self, number: int, pairings: dict[Pairing, dict[int, _End]]) -> None:
        turns: defaultdict[int, list[_Pair]] = defaultdict(list)
        for pairing, ends in pairings.items():
            for lost in (each for each, end in ends.items() if end.member.lost):
                pairing.drop(lost)
            for turn, twos in enumerate(pairing.turns()):
                turns[turn] += (_Pair(pairing, two, [ends[n] for n in two]) for two in twos)
        done: list[tuple[_Pair, list[Transfer]]] = []
        for pairs in turns.values():
            results = await self._run_groups([pair.ends for pair in pairs], all_rails=False)
            done += zip(pairs, results, strict=True)
        rates: defaultdict[Hashable, list[float]] = defaultdict(list)
        for pair, transfers in done:
            if (together := _together(transfers)).ending == "passed":
                rates[pair.kind(transfers)].append(together.bytes_per_s)
        for kind, its_rates in rates.items():
            # From the first round that can compare, in which all share the network alike.
            if len(its_rates) > 1:
                self._usual.setdefault(kind, sorted(its_rates)[-1 - len(its_rates) // 10])
        misrouted = {
            end.member
            for pair, transfers in done
            if _together(transfers).ending == "bypassed"
            for end in pair.ends
        }
        for pair, transfers in done:
            self._record(number, pair, transfers, misrouted)

    def _record(
        self, number: int, pair: _Pair, transfers: list[Transfer], misrouted: set[Member]
    ) -> None:
        together, usual = _together(transfers), self._usual.get(pair.kind(transfers), 0)
        if together.ending == "passed" and together.bytes_per_s < MIN_SHARE_OF_USUAL * usual:
            shared = any(end.member in misrouted for end in pair.ends)
            together.ending, together.detail = ("no result", _SHARED) if shared else ("slow", "")
        if counts := together.ending not in ("bypassed", "not run", "no result"):
            pair.pairing.record(*pair.numbers, together.ending == "passed")
        for side, (end, own) in enumerate(zip(pair.ends, transfers, strict=True)):
            partner, ending, detail = pair.ends[1 - side], together.ending, together.detail
            if own.ending in ("bypassed", "not run"):
                pair.pairing.drop(pair.numbers[side])
                ending = own.ending
            if own.ending == ending:
                detail = own.detail
            elif detail == transfers[1 - side].detail != "":
                detail = f"at the other end, {detail}"[:MAX_TEXT_CHARS]
            if not counts and own.ending != ending:
                ending = "no result"
            end.member.connection.send(
                RailTest(
                    round=number,
                    rail=end.rail.name,
                    partner=partner.member.name,
                    partner_rail=partner.rail.name,
                    transfer=replace(
                        own, ending=ending, detail=detail, bytes_per_s=together.bytes_per_s
                    ),
                    usual_bytes_per_s=usual,
                )
            )

    async def _all_reduce(self, nodes: dict[Member, RailsFound], tries: int = 2) -> None:
        ends = [
            _End(m, place, its.rails[0])
            for m, its in nodes.items()
            for place in range(its.ranks or 1)
        ]
        (transfers,) = await self._run_groups([ends], all_rails=True)
        left = {member: its for member, its in nodes.items() if not member.lost}
        if 1 < len(left) < len(nodes) and tries > 1:
            await self._all_reduce(left, tries - 1)
            return
        result = AllReduce(len(nodes), len(ends), _together(transfers))
        for member in nodes:
            member.connection.send(result)

    async def _run_groups(self, groups: list[list[_End]], all_rails: bool) -> list[list[Transfer]]:
        """Each is an all-reduce of its own, and they all run at once."""
        members, tasks = self._members, defaultdict[Member, list[Task]](list)
        first, self._groups_made = self._groups_made, self._groups_made + len(groups)
        for group, ends in enumerate(groups, first):
            rdma = all(end.rail.rdma for end in ends)
            for rank, (member, place, _) in enumerate(ends):
                tasks[member].append(Task(group, rank, len(ends), place, all_rails, rdma))
        members.form_groups(tasks)
        for member, its_tasks in tasks.items():
            member.connection.send(Round(its_tasks, self._seed + first))
        for member in await members.answers(tasks, Prepared, limits.START_S + limits.SPARE_S):
            member.connection.send(Go())
        limit_s = limits.transfer_limit_s(all_rails, self._simulated)
        reports = await members.answers(tasks, Reported, limit_s + limits.SPARE_S)
        results = [[_LOST] * len(ends) for ends in groups]
        for member, report in reports.items():
            for task, transfer in zip(tasks[member], report.transfers, strict=False):
                results[task.group - first][task.rank] = (
                    transfer if transfer.ending in _DECISIVE else _LOST
                )
        return results

    def _name_the_missing(self) -> None:
        joined = self._members.joined
        names = [
            joined[rank].name if rank in joined else self._placement.name_of(rank)
            for rank in range(self._placement.node_count)
            if rank not in joined or joined[rank].lost
        ]
        message = NodesMissing(len(names), hostlist.fold(names)[:MAX_TEXT_CHARS])
        for member in self._members.present if names else ():
            member.connection.send(message)
