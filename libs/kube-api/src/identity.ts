import { coalesced, type Scope } from '@caulk/scope';
import { ExecPlugin } from './exec-plugin.js';
import type { ExecCredential } from './exec-run.js';
import { fingerprintOf } from './fingerprint.js';
import type { Access } from './kubeconfig.js';
import { Pool } from './pool.js';

const RECHECK_FILES_MS = 1_000;

/** What one request is sent with. */
export interface Pass {
  pool: Pool;
  token: string | undefined;
  /** Takes whether the server accepted it. Returns whether a second try would have other credentials. */
  judged: (accepted: boolean) => boolean;
}

interface Loaded {
  access: Access;
  plugin: ExecPlugin | undefined;
  pool: Pool;
}

/** The current credentials and their connections. New credentials retire the old connections. */
export class Identity {
  readonly #scope: Scope;
  readonly #load: () => Promise<Access>;
  readonly #check = coalesced(() => this.#checkFiles());
  #loaded: Loaded | undefined;
  #fingerprint = '';
  #checkedAt = -Infinity;

  constructor(scope: Scope, load: () => Promise<Access>) {
    this.#scope = scope;
    this.#load = load;
  }

  get waitsForPlugin(): boolean {
    return this.#loaded?.plugin?.running ?? false;
  }

  async pass(call: Scope): Promise<Pass> {
    const isFresh = this.#scope.clock.monotonic() - this.#checkedAt < RECHECK_FILES_MS;
    const loaded = (isFresh ? this.#loaded : undefined) ?? (await this.#check());
    const { access, plugin } = loaded;
    const credential = await plugin?.credential(call);
    if (credential) this.#present(loaded, credential);
    const judged = (accepted: boolean): boolean => {
      if (!accepted) this.#checkedAt = -Infinity;
      if (!plugin || !credential) return false;
      if (accepted) plugin.accepted(credential);
      return !accepted && plugin.refused(credential);
    };
    return { pool: loaded.pool, token: (credential ?? access).token, judged };
  }

  reconnect(): void {
    if (!this.#loaded) return;
    const stale = this.#loaded.pool;
    this.#loaded.pool = new Pool(this.#scope, stale.access, stale);
    stale.scope.end();
  }

  reload(): void {
    this.#fingerprint = '';
    this.#checkedAt = -Infinity;
  }

  /** A plugin's new token goes on the same connections. Only a new certificate needs others. */
  #present(loaded: Loaded, { cert, key }: ExecCredential): void {
    const old = loaded.pool;
    if (cert === old.access.cert || loaded !== this.#loaded) return;
    loaded.pool = new Pool(this.#scope, { ...loaded.access, cert, key }, old);
    old.retire();
  }

  async #checkFiles(): Promise<Loaded> {
    this.#checkedAt = this.#scope.clock.monotonic();
    const old = this.#loaded;
    // Taken before the read, so that a change during the read is seen next time.
    const fingerprint = await fingerprintOf(old?.access.files ?? []);
    if (old && fingerprint === this.#fingerprint) return old;
    try {
      const access = await this.#load();
      this.#fingerprint = fingerprint;
      if (old && JSON.stringify(access) === JSON.stringify(old.access)) return old;
      const pool = new Pool(this.#scope, access, old?.pool);
      const plugin = access.exec && new ExecPlugin(this.#scope, access.exec);
      this.#loaded = { access, plugin, pool };
      old?.pool.retire();
      old?.plugin?.scope.end();
      return this.#loaded;
    } catch (error) {
      // A file may be half written, or a certificate replaced before its key.
      this.#fingerprint = '';
      if (!old) throw error;
      return old;
    }
  }
}
