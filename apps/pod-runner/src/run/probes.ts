import { containerUnhealthy } from '@caulk/contracts';
import { isUnreachable } from '@caulk/cri';
import { type ActionTarget, type Outcome, runProbe } from '@caulk/pod-actions';
import { type Container, type Probe, probeCommand, restartPolicyOf } from '@caulk/pod-spec';
import { messageOf, type Scope } from '@caulk/scope';
import { announce, shortened, withoutIds } from '../pod/events.js';
import { graceSecondsOf } from './phase.js';
import type { Check, CountProbe } from './probe-metrics.js';
import { ProbeSchedule } from './probe-schedule.js';
import type { Instance } from './record.js';
import type { RunState } from './state.js';

export function actionTargetOf(state: RunState, container: Container, id: string): ActionTarget {
  return {
    runtime: state.context.runtime,
    containerId: id,
    podIP: podIPOf(state),
    ports: container.ports ?? [],
  };
}

export function podIPOf({ record, context }: RunState): string | undefined {
  if (record.pod.spec.hostNetwork) return context.node.nodeIPs[0] ?? '127.0.0.1';
  return record.sandbox?.ips[0];
}

export function announceUnhealthy(
  { about, context }: RunState,
  subject: { container: string; containerId: string },
  check: Check | 'postStart',
  message: string,
): void {
  const failure = { ...about, ...subject, check, message: shortened(message) };
  announce(context.service, containerUnhealthy, failure, 'warn');
}

/** Probes one running container. It starts from the stored results, and keeps them until probed. */
export class Prober {
  readonly #state: RunState;
  readonly #container: Container;
  readonly #instance: Instance;
  readonly #count: CountProbe;

  constructor(state: RunState, container: Container, instance: Instance, count: CountProbe) {
    this.#count = count;
    this.#state = state;
    this.#container = container;
    this.#instance = instance;
  }

  /** Resolves once the container has started or has failed to. Its probes go on in `scope`. */
  async start(scope: Scope): Promise<void> {
    const state = this.#state;
    const { name, startupProbe, livenessProbe, readinessProbe } = this.#container;
    if (!state.slot(name)?.started) {
      if (this.#isDoomed()) return;
      if (startupProbe && !(await this.#guard(scope, 'startup', startupProbe))) return;
      state.updateSlot(name, { started: true, ready: !readinessProbe });
    }
    if (livenessProbe) {
      scope.task('probe', 'liveness', (task) => this.#guard(task, 'liveness', livenessProbe));
    }
    if (readinessProbe) {
      let failing = false;
      scope.task('probe', 'readiness', (task) =>
        this.#repeat(task, 'readiness', readinessProbe, (ready, message) => {
          if (!ready && !failing) this.#report('readiness', message);
          failing = !ready;
          // An update has the whole run planned again, and nearly every probe changes nothing.
          if (state.slot(name)?.ready !== ready) state.updateSlot(name, { ready });
          return false;
        }),
      );
    }
  }

  #isDoomed(): boolean {
    const state = this.#state;
    return state.record.phase.is !== 'running' || !!state.slot(this.#container.name)?.kill;
  }

  /** Has the container stopped if the probe fails. Resolves true when a startup probe passes. */
  async #guard(scope: Scope, check: 'startup' | 'liveness', probe: Probe): Promise<boolean> {
    const state = this.#state;
    let passed = false;
    await this.#repeat(scope, check, probe, (ok, message) => {
      passed = ok;
      if (ok) return check === 'startup';
      this.#report(check, message);
      const { pod } = state.record;
      const graceSeconds = Math.max(1, probe.terminationGracePeriodSeconds ?? graceSecondsOf(pod));
      const reason = check === 'startup' ? 'FailedStartupProbe' : 'FailedLivenessProbe';
      const restart = restartPolicyOf(pod, this.#container.name) !== 'Never';
      const kill = { ...state.stopFor(reason, graceSeconds), restart };
      state.updateSlot(this.#container.name, { kill });
      return true;
    });
    return passed;
  }

  /** `onVerdict` hears of each result at or past its threshold, and returns true to end. */
  async #repeat(
    scope: Scope,
    check: Check,
    probe: Probe,
    onVerdict: (ok: boolean, message: string) => boolean,
  ): Promise<void> {
    const { successThreshold = 1, failureThreshold = 3 } = probe;
    const isOver = (): boolean => check !== 'readiness' && this.#isDoomed();
    const ageMs = Math.max(0, scope.clock.now() - this.#instance.startedAt);
    const eager = check !== 'liveness' && !this.#state.slot(this.#container.name)?.ready;
    const schedule = new ProbeSchedule(probe, scope.clock.monotonic() - ageMs, eager);
    let streak = { ok: false, length: 0 };
    let lastError = '';
    for (;;) {
      await scope.sleep(schedule.dueAt - scope.clock.monotonic());
      if (isOver()) return;
      const beganAt = scope.clock.monotonic();
      const outcome = await this.#probe(scope, probe).catch((error: unknown) => {
        scope.throwIfAborted();
        const kind = withoutIds(messageOf(error));
        if (kind !== lastError && !isUnreachable(error)) {
          this.#report(
            check,
            `the probe could not be run, and does not count: ${messageOf(error)}`,
          );
        }
        lastError = kind;
      });
      scope.throwIfAborted();
      const counts = schedule.note(beganAt, outcome?.ok ?? false);
      if (counts) {
        const result = outcome ? (outcome.ok ? 'successful' : 'failed') : 'unknown';
        this.#count(this.#container.name, check, result, scope.clock.monotonic() - beganAt);
      }
      if (!outcome || !counts || isOver()) continue;
      const { ok, message } = outcome;
      streak = { ok, length: streak.ok === ok ? streak.length + 1 : 1 };
      const decided = streak.length >= (ok ? successThreshold : failureThreshold);
      if (decided && onVerdict(ok, message)) return;
    }
  }

  async #probe(scope: Scope, probe: Probe): Promise<Outcome> {
    const exec = probe.exec && { command: probeCommand(this.#container, probe.exec.command) };
    const target = actionTargetOf(this.#state, this.#container, this.#instance.id);
    const outcome = await runProbe(scope, exec ? { ...probe, exec } : probe, target);
    const { ExecProbeTimeout } = this.#state.context.service.config.featureGates;
    if (outcome.commandTimedOut && ExecProbeTimeout === false) throw new Error(outcome.message);
    return outcome;
  }

  #report(check: Check, message: string): void {
    const subject = { container: this.#container.name, containerId: this.#instance.id };
    announceUnhealthy(this.#state, subject, check, message);
  }
}
