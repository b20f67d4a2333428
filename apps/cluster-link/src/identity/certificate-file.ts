import { createPrivateKey, X509Certificate } from 'node:crypto';
import { mkdir, readdir, readFile, rename, rm, symlink } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import type { Disk } from '@caulk/env';
import type { Config } from '@caulk/service';

export type Use = 'client' | 'server';

export interface Validity {
  from: number;
  to: number;
}

export function validityOf(pem: string | undefined): Validity | undefined {
  try {
    const { validFrom, validTo } = new X509Certificate(pem ?? '');
    return { from: Date.parse(validFrom), to: Date.parse(validTo) };
  } catch {
    return undefined;
  }
}

export function hasItsKey(pem: string): boolean {
  try {
    return new X509Certificate(pem).checkPrivateKey(createPrivateKey(pem));
  } catch {
    return false;
  }
}

/** A certificate that the cluster has signed, with its key, in the files that the kubelet uses. */
export class CertificateFile {
  readonly path: string;
  readonly #disk: Disk;
  readonly #use: Use;

  constructor(disk: Disk, { clientCertDir, rootDir }: Config, use: Use) {
    this.#disk = disk;
    this.#use = use;
    this.path = join(clientCertDir ?? join(rootDir, 'pki'), `kubelet-${use}-current.pem`);
  }

  read(): Promise<string | undefined> {
    return readFile(this.path, 'utf8').catch(() => undefined);
  }

  /** A link to a dated file, as a kubelet that takes over again refuses a plain file here. */
  async save(pem: string): Promise<void> {
    const directory = dirname(this.path);
    const time = new Date().toISOString().slice(0, 19).replace(/\D/g, '-');
    const name = `kubelet-${this.#use}-${time}.pem`;
    const draft = `${this.path}.new`;
    await mkdir(directory, { recursive: true, mode: 0o700 });
    await this.#disk.replace(join(directory, name), pem);
    await rm(draft, { force: true });
    await symlink(name, draft);
    await rename(draft, this.path);
    const dated = new RegExp(`^kubelet-${this.#use}-[\\d-]+\\.pem$`);
    const others = (await readdir(directory)).filter((each) => dated.test(each) && each !== name);
    // The one before stays, in case a power cut undoes the rename.
    for (const old of others.sort().slice(0, -1)) await rm(join(directory, old), { force: true });
  }
}
