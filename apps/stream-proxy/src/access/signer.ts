// Import this only with `import()`. It is then a chunk of its own, which the child can load.
import { type ChildProcess, spawn } from 'node:child_process';
import { createPrivateKey } from 'node:crypto';
import type { CertificateTerms, Party } from '@caulk/service/x509';

const CHILD_TIMEOUT_MS = 30_000;
const CHILD = 'import(process.argv[1]).then(({ serve }) => serve())';

/** A key cannot cross to another process as an object. */
type SentParty = Omit<Party, 'key'> & { key: string };
type SentTerms = Omit<CertificateTerms, 'subject' | 'issuer'> &
  Record<'subject' | 'issuer', SentParty>;

/** Signs certificates in a child process, as the X.509 library would keep 5 MB here for good. */
export class Signer {
  readonly #child: ChildProcess;
  readonly #gone: Promise<undefined>;

  constructor() {
    this.#child = spawn(process.execPath, ['-e', CHILD, import.meta.url], {
      stdio: ['ignore', 'ignore', 'ignore', 'ipc'],
      serialization: 'advanced',
      timeout: CHILD_TIMEOUT_MS,
      killSignal: 'SIGKILL',
    });
    this.#gone = new Promise((resolve) => {
      this.#child.on('error', () => resolve(undefined)).on('exit', () => resolve(undefined));
    });
  }

  /** One at a time. If the child fails, as it does on TypeScript source, this process signs. */
  async sign(terms: CertificateTerms): Promise<string> {
    const signed = new Promise<string>((resolve) => this.#child.once('message', resolve));
    const sent: SentTerms = { ...terms, subject: pack(terms.subject), issuer: pack(terms.issuer) };
    if (this.#child.connected) this.#child.send(sent);
    return (await Promise.race([signed, this.#gone])) ?? signHere(terms);
  }

  async close(): Promise<void> {
    if (this.#child.pid !== undefined) this.#child.kill('SIGKILL');
    await this.#gone;
  }
}

/** The child's part. It ends with its parent, and at any failure. */
export function serve(): void {
  process.on('message', (sent: SentTerms) => {
    const terms = { ...sent, subject: unpack(sent.subject), issuer: unpack(sent.issuer) };
    void signHere(terms).then((pem) => process.send?.(pem));
  });
}

async function signHere(terms: CertificateTerms): Promise<string> {
  const { signCertificate } = await import('@caulk/service/x509');
  return signCertificate(terms);
}

function pack(party: Party): SentParty {
  return { ...party, key: party.key.export({ type: 'pkcs8', format: 'pem' }).toString() };
}

function unpack(party: SentParty): Party {
  return { ...party, key: createPrivateKey(party.key) };
}
