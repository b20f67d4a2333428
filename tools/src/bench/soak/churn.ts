import type { DevicePlugin } from '@caulk/plugin-kit';
import { messageOf } from '@caulk/scope';
import type { ControlPlane } from '../../lab/cluster/index.js';
import { openStream, STREAM_KINDS, type StreamKind, TALKER } from '../driver/clients.js';
import { inTurns } from '../driver/in-turns.js';
import {
  numbered,
  removePods,
  runPods,
  startPlugin,
  type Trial,
  untilReachable,
} from '../driver/rig.js';
import { repeat } from '../driver/statistics.js';
import { liveAndBeDeleted } from './scheduled.js';
import { Storage } from './storage.js';

const RESOURCE = 'example.com/widget';
const HOLDS_A_DEVICE = { limits: { [RESOURCE]: 1 } };
const TALKERS = numbered('talker', 3);
const HOLDERS = numbered('holder', 2);
const STEADY = numbered('steady', 30);
const CLIENTS_AT_ONCE = 10;
/**
 * For each second of a round. An edited manifest makes two pods, so each source has about half of
 * the pods, and what only one of them keeps still shows.
 */
const NAMES_PER_SECOND = { edited: 0.25, scheduled: 0.65 };
const SCHEDULED_AT_ONCE = 5;
const KEPT_FAILURES = 20;

/** For each second of a round. An exec starts a process, so it is the dear one. */
const CLIENTS_PER_SECOND: Record<StreamKind, number> = {
  exec: 2,
  attach: 12,
  'port-forward': 12,
  logs: 12,
};

/** The work of a soak: the same for every agent, in rounds that leave nothing open. */
export class Churn {
  operations = 0;
  /** Those that have come and gone. */
  pods = 0;
  failed = 0;
  readonly firstFailures: string[] = [];
  readonly storage: Storage;
  readonly #trial: Trial;
  readonly #plane: ControlPlane;
  readonly #plugin: DevicePlugin;
  #rounds = 0;

  private constructor(trial: Trial, plane: ControlPlane, plugin: DevicePlugin, storage: Storage) {
    this.storage = storage;
    this.#plane = plane;
    this.#trial = trial;
    this.#plugin = plugin;
  }

  /** Resolves once the drivers, a plugin with 512 devices and 35 pods run. */
  static async start(trial: Trial, plane: ControlPlane): Promise<Churn> {
    const devices = numbered('widget', 512);
    const plugin = await startPlugin(trial.scope, { resourceName: RESOURCE, devices });
    await plugin.ready();
    await Promise.all([runPods(trial, TALKERS, { background: TALKER }), runPods(trial, STEADY)]);
    await runPods(trial, HOLDERS, HOLDS_A_DEVICE);
    for (const pod of TALKERS) await untilReachable(trial, pod);
    return new Churn(trial, plane, plugin, await Storage.start(trial.scope, plane));
  }

  async round(seconds: number): Promise<void> {
    const { scope } = this.#trial;
    const round = ++this.#rounds;
    // No name comes twice, so that an entry kept under a pod's name is never overwritten.
    const namesOf = (kind: keyof typeof NAMES_PER_SECOND): string[] =>
      numbered(`${kind}-${round}`, Math.ceil(seconds * NAMES_PER_SECOND[kind]));
    const edited = namesOf('edited');
    const edits = edited.map((name) => this.#count('edit', this.#beEditedAndRemoved(name)));
    const names = namesOf('scheduled');
    const scheduled = inTurns(names, SCHEDULED_AT_ONCE, (name, index) =>
      this.#count(
        'schedule',
        // An attachment takes the kubelet up to 10 s, so only one pod has one.
        liveAndBeDeleted(this.#trial, this.#plane, this.storage, {
          name,
          attached: index === 0,
          ...HOLDS_A_DEVICE,
        }),
      ),
    );
    const registrations = repeat(seconds, async () => {
      await Promise.all([1, 2].map(() => this.#count('register', this.#plugin.register())));
      await scope.sleep(500);
    });
    const second = STREAM_KINDS.flatMap((kind) =>
      Array.from({ length: CLIENTS_PER_SECOND[kind] }, () => kind),
    );
    const kinds = Array.from({ length: seconds }, () => second).flat();
    const clients = inTurns(kinds, CLIENTS_AT_ONCE, (kind, index) =>
      this.#count(kind, this.#comeAndBeKilled(kind, index)),
    );
    await Promise.all([...edits, scheduled, registrations, clients]);
    this.pods += 2 * edited.length + names.length;
  }

  async #beEditedAndRemoved(name: string): Promise<void> {
    await repeat(2, () => runPods(this.#trial, [name], HOLDS_A_DEVICE));
    await removePods(this.#trial, [name]);
  }

  async #comeAndBeKilled(kind: StreamKind, index: number): Promise<void> {
    await using client = this.#trial.scope.child('client', kind);
    const opened = openStream(client, kind, TALKERS[index % TALKERS.length] ?? '');
    // One in five dies while its stream is being set up, at moments from 0 to 40 ms.
    await (index % 5 === 0 ? Promise.race([opened, client.sleep(index % 41)]) : opened);
  }

  async #count(what: string, operation: Promise<void>): Promise<void> {
    try {
      await operation;
      this.operations++;
    } catch (error) {
      this.#trial.scope.throwIfAborted();
      if (++this.failed <= KEPT_FAILURES) this.firstFailures.push(`${what}: ${messageOf(error)}`);
    }
  }
}
