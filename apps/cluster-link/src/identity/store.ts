import { X509Certificate } from 'node:crypto';
import { mkdir, readdir, readFile, rename, rm, symlink } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import type { Disk } from '@caulk/env';
import { type Access, readKubeconfig } from '@caulk/kube-api';
import type { Config } from '@caulk/service';

const DATED_FILE = /^kubelet-client-[\d-]+\.pem$/;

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

/** The node's credentials, in the files that the kubelet and kubeadm use for them. */
export class CredentialStore {
  readonly #disk: Disk;
  readonly #kubeconfig: string;
  readonly #current: string;
  readonly #rotates: boolean;

  constructor(
    disk: Disk,
    kubeconfig: string,
    { clientCertDir, rootDir, rotateCertificates }: Config,
  ) {
    this.#disk = disk;
    this.#kubeconfig = kubeconfig;
    this.#current = join(clientCertDir ?? join(rootDir, 'pki'), 'kubelet-client-current.pem');
    this.#rotates = rotateCertificates;
  }

  /** A renewed certificate takes the place of an older one that the kubeconfig has in it. */
  async load(): Promise<Access> {
    const access = await readKubeconfig(this.#kubeconfig);
    const given = validityOf(access.cert);
    if (!this.#rotates || !given) return access;
    const files = [...access.files, this.#current];
    const pem = await readFile(this.#current, 'utf8').catch(() => undefined);
    const isNewer = (validityOf(pem)?.from ?? -Infinity) > given.from;
    return { ...access, files, ...(isNewer && { cert: pem, key: pem }) };
  }

  /** A link to a dated file, as a kubelet that takes over again refuses a plain file here. */
  async saveCertificate(pem: string): Promise<void> {
    const directory = dirname(this.#current);
    const name = `kubelet-client-${new Date().toISOString().slice(0, 19).replace(/\D/g, '-')}.pem`;
    const draft = `${this.#current}.new`;
    await mkdir(directory, { recursive: true, mode: 0o700 });
    await this.#disk.replace(join(directory, name), pem);
    await rm(draft, { force: true });
    await symlink(name, draft);
    await rename(draft, this.#current);
    const others = (await readdir(directory)).filter(
      (each) => DATED_FILE.test(each) && each !== name,
    );
    // The one before stays, in case a power cut undoes the rename.
    for (const old of others.sort().slice(0, -1)) await rm(join(directory, old), { force: true });
  }

  /** Points the kubeconfig at the saved certificate. JSON is YAML too. */
  async saveKubeconfig({ server, serverName, insecure, ca }: Access): Promise<void> {
    const cluster = {
      server,
      'tls-server-name': serverName,
      'certificate-authority-data': ca && Buffer.from(ca).toString('base64'),
      ...(insecure && { 'insecure-skip-tls-verify': true }),
    };
    const user = { 'client-certificate': this.#current, 'client-key': this.#current };
    const context = { cluster: 'default-cluster', user: 'default-auth' };
    const kubeconfig = {
      apiVersion: 'v1',
      kind: 'Config',
      clusters: [{ name: context.cluster, cluster }],
      users: [{ name: context.user, user }],
      contexts: [{ name: 'default-context', context }],
      'current-context': 'default-context',
    };
    await mkdir(dirname(this.#kubeconfig), { recursive: true });
    await this.#disk.replace(this.#kubeconfig, `${JSON.stringify(kubeconfig, null, 2)}\n`);
  }
}
