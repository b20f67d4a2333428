import { createHash } from 'node:crypto';
import { join } from 'node:path';
import type { AuthConfig } from '@caulk/proto/cri';
import { messageOf } from '@caulk/scope';
import type { Service } from '@caulk/service';
import { StateFile } from '@caulk/state-file';
import * as z from 'zod';

/** Of one image. A pod whose proof has been dropped pulls it again. */
const MAX_PROOFS = 100;

/** The proof of a pull that needed no pod's credentials, which every pod has. */
export const ANYONE = 'anyone';
/** Marks an image that was there before any pull. A pod that pulls it takes it from no other. */
export const PRELOADED = 'preloaded';

const pullRecords = z.object({
  /** By image ID, the proofs of those who have pulled it. */
  images: z.record(z.string(), z.array(z.string())),
  /** Pulls with a pod's credentials whose outcome is not recorded, and the preloaded images then. */
  pending: z.array(z.object({ name: z.string(), preloaded: z.array(z.string()) })),
});

type Records = z.infer<typeof pullRecords>;
type Pending = Records['pending'][number];

/** What the runtime has. */
export interface ImageStore {
  idOf: (name: string) => Promise<string | undefined>;
  ids: () => Promise<string[]>;
}

/** The Secret's name counts too, so that a password that is rotated needs no new pull. */
export function proofsOf(auth: AuthConfig, namespace: string, secret: string): string[] {
  const credentials = JSON.stringify([auth.username, auth.password, auth.identityToken]);
  return [createHash('sha256').update(credentials).digest('hex'), `${namespace}/${secret}`];
}

/** Credentials and what a pull with them proves. */
export interface Key {
  auth: AuthConfig | undefined;
  proofs: string[];
}

/** `notes` may explain a refused pull. */
export interface Keys {
  keys: Key[];
  notes: string[];
}

/** With its UID, as an account that is made again under the same name is another one. */
export function proofOfAccount(namespace: string, name: string, uid: string): string {
  return `service-account:${namespace}/${name}/${uid}`;
}

/** Who has shown a registry that they may have each image. */
export class PullRecords {
  readonly #log: Service['log'];
  readonly #file: StateFile<Records>;
  readonly #underWay = new Set<Pending>();
  #records: Records | undefined;

  constructor({ env, stateDir, log }: Pick<Service, 'env' | 'stateDir' | 'log'>) {
    this.#log = log;
    const format = { version: 1, parse: (data: unknown) => pullRecords.parse(data) };
    this.#file = new StateFile(env, join(stateDir, 'image-pulls.json'), format);
  }

  async proofsFor(id: string, store: ImageStore): Promise<string[]> {
    const records = await this.#read();
    for (const { name, preloaded } of id in records.images ? [] : [...records.pending]) {
      if (!preloaded.includes(id) && (await store.idOf(name)) === id)
        return records.images[id] ?? [];
    }
    return records.images[id] ?? [PRELOADED];
  }

  /** Runs a pull and notes its proofs. However it ends, a private image does not pass for preloaded. */
  async pull<Image extends { id: string }>(
    name: string,
    proofs: readonly string[],
    store: ImageStore,
    pull: () => Promise<Image | undefined>,
  ): Promise<Image | undefined> {
    const records = await this.#read();
    const pending: Pending = { name, preloaded: [] };
    this.#underWay.add(pending);
    try {
      if (!proofs.includes(ANYONE)) {
        for (const id of await store.ids()) {
          if ((await this.proofsFor(id, store)).includes(PRELOADED)) pending.preloaded.push(id);
        }
        records.pending.push(pending);
        await this.#file.write(records);
      }
      const image = await pull();
      if (!image) return undefined;
      const all = [...proofs, ...(records.images[image.id] ?? [])];
      const lasting = pending.preloaded.includes(image.id) ? [PRELOADED] : [];
      records.images[image.id] = all.includes(ANYONE)
        ? [ANYONE]
        : [...new Set([...lasting, ...all])].slice(0, MAX_PROOFS);
      return image;
    } finally {
      this.#underWay.delete(pending);
    }
  }

  /** Closes the pulls that have ended, forgets the images that have gone, and stores the rest. */
  async settle(store: ImageStore): Promise<void> {
    try {
      const records = await this.#read();
      for (const ended of records.pending.filter((each) => !this.#underWay.has(each))) {
        const id = await store.idOf(ended.name);
        if (id !== undefined && !ended.preloaded.includes(id)) records.images[id] ??= [];
        records.pending = records.pending.filter((each) => each !== ended);
      }
      const known = Object.keys(records.images);
      const present = new Set(await store.ids());
      for (const id of known) if (!present.has(id)) Reflect.deleteProperty(records.images, id);
      await this.#file.write(records);
    } catch (error) {
      // What is on disk is the stricter for it, and the next pull tries again.
      this.#log.warn(`the record of image pulls is out of date: ${messageOf(error)}`);
    }
  }

  async #read(): Promise<Records> {
    if (this.#records) return this.#records;
    const stored = await this.#file.readUnlessDamaged((error) => this.#log.error(error.message));
    return (this.#records ??= stored ?? { images: {}, pending: [] });
  }
}
