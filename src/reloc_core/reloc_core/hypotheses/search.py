"""The search for one image's pose: its hypotheses so far, and the candidates that they refine to."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from reloc_core.hypotheses.generators import FASTEST_GENERATORS, Generators, Hypothesis, HypothesisGenerator, Query
from reloc_core.poses import Array
from reloc_core.verification.camera_search import select_camera
from reloc_core.verification.candidates import MIN_DENSE_SUPPORT, Candidate, CandidateScorer
from reloc_core.verification.prior import Prior, select_by_prior
from reloc_core.verification.verifier import is_acceptable, is_conclusive, is_same_pose, select_best_candidate


class PoseSearch:
    def __init__(
        self, scorer: CandidateScorer, generators: Mapping[Generators, HypothesisGenerator], query: Query
    ) -> None:
        self._scorer, self._generators, self._query = scorer, generators, query
        self._hypotheses: list[Hypothesis] = []
        self._generated_poses: list[tuple[Generators, Array]] = []
        self.candidates: list[Candidate] = []
        self.used_generators = Generators(0)

    def run_until_conclusive(self, selection: Generators) -> Candidate | None:
        """Run the unused generators of `selection` in order, and return the best candidate so far."""
        best = self._select_best()
        for flag in selection & ~self.used_generators:
            if best and (is_conclusive(best) or self._is_confirmed(best)):
                break
            best = self.run_generator(flag)
        return best

    def run_generator(self, flag: Generators) -> Candidate | None:
        """With a prior, search inside it first. A pose there that is not decisive may be a look-alike's."""
        self.used_generators |= flag
        query, generate = self._query, self._generators[flag]
        if (prior := query.prior) and flag not in FASTEST_GENERATORS:
            previous = [hypothesis for hypothesis in self._hypotheses if prior.contains_pose(hypothesis.pose)]
            best = self.add_hypotheses(flag, generate(query, previous))
            if best and best.is_decisive and is_acceptable(best):
                return best
            query = replace(query, prior=None)
        return self.add_hypotheses(flag, generate(query, tuple(self._hypotheses)))

    def add_hypotheses(self, flag: Generators, hypotheses: Iterable[Hypothesis]) -> Candidate | None:
        """Refine the `hypotheses` of the generator `flag`, and return the best candidate so far."""
        for hypothesis in hypotheses:
            self._hypotheses.append(hypothesis)
            self._generated_poses.append((flag, self._refine_hypothesis(hypothesis)))
        return self._select_best()

    def add_aliases(self, candidate: Candidate, transforms: Iterable[Array]) -> Candidate | None:
        """Refine `candidate` under each of `transforms`, and return the best candidate so far."""
        for transform in transforms:
            self._add_candidate(
                Hypothesis(candidate.source, transform @ candidate.pose, False, camera=candidate.camera)
            )
        return self._select_best()

    def _is_confirmed(self, candidate: Candidate) -> bool:
        """Whether `candidate` is acceptable, and two generators led to its pose: a third would do so too."""
        flags = {flag for flag, pose in self._generated_poses if is_same_pose(candidate.result, pose)}
        return len(flags) > 1 and is_acceptable(candidate) and not candidate.has_doubtful_camera

    def _refine_hypothesis(self, hypothesis: Hypothesis) -> Array:
        """Add its candidate, unless a precise one has its pose. Return the refined pose, or else its own."""
        if any(other.is_precise and is_same_pose(other.result, hypothesis.pose) for other in self.candidates):
            return hypothesis.pose
        return (self._add_candidate(hypothesis) or hypothesis).pose

    def _add_candidate(self, hypothesis: Hypothesis) -> Candidate | None:
        pyramid = self._query.gray_pyramid
        pyramid = pyramid.replace_camera(hypothesis.camera or pyramid.camera)
        # A hypothesis that is far from competing is not worth dense landmarks.
        min_support = max([MIN_DENSE_SUPPORT, *(other.score / 2 for other in self.candidates)])
        source, pose, is_coarse, density = hypothesis.source, hypothesis.pose, hypothesis.is_coarse, hypothesis.density
        if candidate := self._scorer(source, pyramid, pose, is_coarse, density, min_support):
            self.candidates.append(candidate)
        return candidate

    def _select_best(self) -> Candidate | None:
        best_inside = self._select_checked(self._query.prior) if self._query.prior else None
        best = self._select_checked(None)
        return best and select_by_prior(best, best_inside)

    def _select_checked(self, prior: Prior | None) -> Candidate | None:
        """The best candidate inside `prior`, after its camera is checked. That can lower its rank below another's."""
        while True:
            best = select_best_candidate(
                each for each in self.candidates if not prior or prior.contains_pose(each.pose)
            )
            if not (self._query.checks_camera and best and best.is_plausible and not best.intrinsics):
                return best
            checked = select_camera(self._scorer, best, self._query.state.lens_history)
            self.candidates = [checked if candidate is best else candidate for candidate in self.candidates]
