import { join } from 'node:path';
import type { BoundClaim, PersistentVolume as Mountable, StoredClaim } from '@caulk/contracts';
import { mountsWithin } from '@caulk/node';
import { type Pod, referencesOf } from '@caulk/pod-spec';
import {
  allClaims,
  type Binding,
  bindingOf,
  type Claim,
  keyOfObject,
  type ManifestObject,
  ofKind,
  type PersistentVolume,
} from '@caulk/pod-spec/objects';
import { Gate, type Scope } from '@caulk/scope';
import { StateFile } from '@caulk/state-file';
import * as z from 'zod';
import type { Reconciler } from '../../../admission/reconciler.js';
import { labelOf } from '../../../pod/identity.js';
import { missingClaim } from '../directory-objects.js';
import { CLAIMS_DIRECTORY } from '../places.js';

type Named = Pick<StoredClaim, 'namespace' | 'name'>;

const bindings = z.array(z.object({ namespace: z.string(), name: z.string(), volume: z.string() }));

const keyOf = (metadata: Named): string => keyOfObject({ kind: 'PersistentVolumeClaim', metadata });

/** Gives claims their data. Nothing but `remove` ever deletes any. */
export class Claims {
  /** By `keyOfObject`, as the manifests have them. */
  declared = new Map<string, Claim>();
  readonly #reconciler: Reconciler;
  readonly #onChange: () => void;
  readonly #directory: string;
  /** Beside the data, since it says where the rest of that is. */
  readonly #file: StateFile<z.infer<typeof bindings>>;
  readonly #turn = new Gate(1);
  readonly #removing = new Set<string>();
  #volumes: PersistentVolume[] = [];
  #bound: z.infer<typeof bindings> = [];
  #directories = new Map<string, Named>();

  constructor(reconciler: Reconciler, onChange: () => void) {
    const { env, config } = reconciler.context.service;
    this.#reconciler = reconciler;
    this.#onChange = onChange;
    this.#directory = join(config.rootDir, CLAIMS_DIRECTORY);
    this.#file = new StateFile(env, join(this.#directory, 'bindings.json'), {
      version: 1,
      parse: (data) => bindings.parse(data),
    });
  }

  get problems(): string[] {
    return [...this.declared].flatMap(([key, claim]) => {
      const binding = this.bindingOf(claim);
      if (binding.is !== 'directory' || !binding.passedOver) return [];
      const { name } = binding.passedOver.metadata;
      return `${key} stays in ${this.#pathOf(claim.metadata)}, where it has been used: to change to the PersistentVolume ${name}, set its volumeName`;
    });
  }

  declare(objects: readonly ManifestObject[]): void {
    this.declared = allClaims(objects);
    this.#volumes = ofKind(objects, 'PersistentVolume');
  }

  /** As of the last look at the disk. */
  bindingOf(claim: Claim): Binding {
    const bound = new Map(this.#bound.map((each) => [keyOf(each), each.volume]));
    return bindingOf(claim, this.#volumes, bound, this.#directories.has(keyOfObject(claim)));
  }

  /** The claim that has used a PersistentVolume. */
  userOf(volume: string): Named | undefined {
    return this.#bound.find((each) => each.volume === volume);
  }

  use(owner: Scope, pod: Pod, name: string): Promise<BoundClaim> {
    return this.#inTurn(owner, async () => {
      const named = { namespace: pod.metadata.namespace, name };
      const claim = this.declared.get(keyOf(named));
      if (!claim) throw missingClaim(name);
      if (this.#removing.has(keyOf(named)))
        throw new Error(`the old data of persistentvolumeclaim "${name}" is being deleted`);
      const binding = this.bindingOf(claim);
      if (binding.is === 'pending')
        throw new Error(`persistentvolumeclaim "${name}" is not bound: ${binding.why}`);
      const volume =
        binding.is === 'volume'
          ? await this.#bind(named, binding.volume)
          : await this.#provision(claim);
      return {
        claim: {
          ...named,
          uid: claim.metadata.uid,
          resourceVersion: '',
          capacity: volume.capacity,
        },
        volume,
      };
    });
  }

  list(owner: Scope): Promise<StoredClaim[]> {
    return this.#inTurn(owner, () => Promise.resolve(this.#stored()));
  }

  async remove(owner: Scope, named: Named): Promise<StoredClaim | undefined> {
    const { disk } = this.#reconciler.context.service.env;
    const stored = await this.#inTurn(owner, async () => {
      const found = this.#stored().find((each) => keyOf(each) === keyOf(named));
      const [user] = this.#usersOf(named);
      if (!found) return undefined;
      if (user)
        throw new Error(
          `pod ${labelOf(user)} uses the claim: remove its manifest, or scale it down, first`,
        );
      if (this.#removing.has(keyOf(named))) throw new Error('it is being deleted already');
      const [mount] = found.path ? await mountsWithin(disk, found.path) : [];
      if (mount)
        throw new Error(
          `${mount} is a mount point, and nothing is deleted through one: unmount it first`,
        );
      if (found.volume)
        await this.#store(this.#bound.filter((each) => keyOf(each) !== keyOf(named)));
      this.#removing.add(keyOf(named));
      return found;
    });
    if (!stored) return undefined;
    // Out of turn, as it may take long. It cannot be cancelled, so its mark outlasts a requester that leaves.
    await (stored.path ? disk.removeTree(stored.path) : Promise.resolve()).finally(() =>
      this.#removing.delete(keyOf(named)),
    );
    return stored;
  }

  /** Each turn begins with a look at the disk, where an operator may have restored a directory. */
  async #inTurn<T>(owner: Scope, work: () => Promise<T>): Promise<T> {
    const { disk } = this.#reconciler.context.service.env;
    await using scope = owner.child('claims');
    await this.#turn.enter(scope);
    const found: Named[] = [];
    for (const { name: namespace, kind } of await disk.list(this.#directory)) {
      const entries = kind === 'file' ? [] : await disk.list(join(this.#directory, namespace));
      found.push(
        ...entries
          .filter(({ name }) => !name.startsWith('.'))
          .map(({ name }) => ({ namespace, name })),
      );
    }
    this.#bound = (await this.#file.read()) ?? [];
    this.#directories = new Map(found.map((each) => [keyOf(each), each]));
    return await work();
  }

  #stored(): StoredClaim[] {
    const all = new Map<string, Omit<StoredClaim, 'state'>>(
      this.#bound.map((each) => [keyOf(each), each]),
    );
    for (const [key, named] of this.#directories)
      all.set(key, { ...all.get(key), ...named, path: this.#pathOf(named) });
    return [...all].map(([key, each]) => ({
      ...each,
      state: this.#usersOf(each).length > 0 ? 'in use' : this.declared.has(key) ? 'unused' : 'kept',
    }));
  }

  #usersOf({ namespace, name }: Named): Pod[] {
    const { runs, waiters } = this.#reconciler;
    return [
      ...runs.records.filter(({ phase }) => phase.is !== 'stopped'),
      ...[...waiters.values()].map(({ wanted }) => wanted),
    ]
      .map(({ pod }) => pod)
      .filter(
        ({ metadata, spec }) =>
          metadata.namespace === namespace &&
          referencesOf(spec).some(
            (each) => each.kind === 'PersistentVolumeClaim' && each.name === name,
          ),
      );
  }

  #pathOf({ namespace, name }: Named): string {
    return join(this.#directory, namespace, name);
  }

  async #bind(
    named: Named,
    { metadata: { name, annotations }, spec }: PersistentVolume,
  ): Promise<Mountable> {
    const others = this.#bound.filter((each) => keyOf(each) !== keyOf(named));
    if (!this.#bound.some((each) => keyOf(each) === keyOf(named) && each.volume === name))
      await this.#store([...others, { ...named, volume: name }]);
    const { volumeMode, accessModes, mountOptions = [], hostPath, local, nfs } = spec;
    const gid = annotations?.['pv.beta.kubernetes.io/gid'];
    return {
      ...{ name, volumeMode, accessModes, capacity: spec.capacity.storage },
      mountOptions: nfs?.readOnly ? [...mountOptions, 'ro'] : mountOptions,
      gid: /^\d{1,9}$/.test(gid ?? '') ? Number(gid) : undefined,
      source: nfs
        ? { kind: 'nfs', ...nfs }
        : local
          ? { kind: 'local', ...local }
          : { kind: 'hostPath', path: '', ...hostPath },
    };
  }

  async #store(bound: z.infer<typeof bindings>): Promise<void> {
    await this.#reconciler.context.service.env.disk.makeDirectory(this.#directory, 0o700);
    await this.#file.write(bound);
    this.#bound = bound;
    this.#onChange();
  }

  async #provision({ metadata, spec }: Claim): Promise<Mountable> {
    const { disk } = this.#reconciler.context.service.env;
    const { namespace, name, uid } = metadata;
    const path = this.#pathOf(metadata);
    if (!this.#directories.has(keyOf(metadata))) {
      // Any user of a pod may write in it. Its parents keep the node's users out.
      const draft = this.#pathOf({ namespace, name: '.new' });
      await disk.makeDirectory(draft, 0o700);
      await disk.setAccess(draft, { mode: 0o777 });
      await disk.rename(draft, path);
      await disk.sync(join(this.#directory, namespace));
      this.#directories.set(keyOf(metadata), { namespace, name });
      this.#onChange();
    }
    return {
      ...{
        name: `pvc-${uid}`,
        volumeMode: 'Filesystem',
        accessModes: spec.accessModes,
        mountOptions: [],
      },
      capacity: spec.resources.requests.storage,
      source: { kind: 'local', path },
    };
  }
}
