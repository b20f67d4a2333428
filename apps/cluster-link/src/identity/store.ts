import { mkdir } from 'node:fs/promises';
import { dirname } from 'node:path';
import type { Disk } from '@caulk/env';
import { type Access, readKubeconfig } from '@caulk/kube-api';
import type { Config } from '@caulk/service';
import { CertificateFile, validityOf } from './certificate-file.js';

/** The node's credentials, in the files that the kubelet and kubeadm use for them. */
export class CredentialStore {
  readonly certificate: CertificateFile;
  readonly #disk: Disk;
  readonly #kubeconfig: string;
  readonly #rotates: boolean;

  constructor(disk: Disk, kubeconfig: string, config: Config) {
    this.#disk = disk;
    this.#kubeconfig = kubeconfig;
    this.certificate = new CertificateFile(disk, config, 'client');
    this.#rotates = config.rotateCertificates;
  }

  /** A renewed certificate takes the place of an older one that the kubeconfig has in it. */
  async load(): Promise<Access> {
    const access = await readKubeconfig(this.#kubeconfig);
    const given = validityOf(access.cert);
    if (!this.#rotates || !given) return access;
    const files = [...access.files, this.certificate.path];
    const pem = await this.certificate.read();
    const isNewer = (validityOf(pem)?.from ?? -Infinity) > given.from;
    return { ...access, files, ...(isNewer && { cert: pem, key: pem }) };
  }

  /** Points the kubeconfig at the saved certificate. JSON is YAML too. */
  async saveKubeconfig({ server, serverName, insecure, ca, proxyUrl }: Access): Promise<void> {
    const cluster = {
      server,
      'tls-server-name': serverName,
      'proxy-url': proxyUrl,
      'certificate-authority-data': ca && Buffer.from(ca).toString('base64'),
      ...(insecure && { 'insecure-skip-tls-verify': true }),
    };
    const user = {
      'client-certificate': this.certificate.path,
      'client-key': this.certificate.path,
    };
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
