import { createHash, createPublicKey, type KeyObject, randomBytes, sign } from 'node:crypto';
import { isIPv4, isIPv6 } from 'node:net';

// Node reads and verifies X.509 but cannot write it. These three fixed shapes take less code than
// the glue for a library would, and none of its resident memory.

const OID = {
  ecdsaWithSha256: '2a8648ce3d040302',
  commonName: '550403',
  organization: '55040a',
  subjectKeyId: '551d0e',
  keyUsage: '551d0f',
  subjectAltName: '551d11',
  basicConstraints: '551d13',
  authorityKeyId: '551d23',
  extendedKeyUsage: '551d25',
  server: '2b06010505070301',
  client: '2b06010505070302',
};

export interface Party {
  commonName: string;
  organizations?: string[];
  /** A private ECDSA key. */
  key: KeyObject;
}

export interface CertificateRequest {
  use: 'authority' | 'server' | 'client';
  subject: Party;
  issuer: Party;
  /** Host names and IP addresses. */
  hosts?: string[];
  notBefore: Date;
  notAfter: Date;
}

/** A signed certificate, in PEM. */
export function issueCertificate(request: CertificateRequest): string {
  const { subject, issuer } = request;
  const algorithm = sequence(oid('ecdsaWithSha256'));
  const body = sequence(
    der(0xa0, der(0x02, Buffer.of(2))),
    der(0x02, Buffer.of(1), randomBytes(16)),
    algorithm,
    nameOf(issuer),
    sequence(time(request.notBefore), time(request.notAfter)),
    nameOf(subject),
    publicKeyOf(subject),
    der(0xa3, sequence(...extensionsOf(request))),
  );
  const signature = der(0x03, Buffer.of(0), sign('sha256', body, issuer.key));
  const lines =
    sequence(body, algorithm, signature)
      .toString('base64')
      .match(/.{1,64}/g) ?? [];
  return `-----BEGIN CERTIFICATE-----\n${lines.join('\n')}\n-----END CERTIFICATE-----\n`;
}

function extensionsOf({ use, subject, issuer, hosts = [] }: CertificateRequest): Buffer[] {
  const yes = der(0x01, Buffer.of(0xff));
  const critical = (id: keyof typeof OID, value: Buffer): Buffer =>
    sequence(oid(id), yes, der(0x04, value));
  const plain = (id: keyof typeof OID, value: Buffer): Buffer =>
    sequence(oid(id), der(0x04, value));
  const keyId = (party: Party): Buffer =>
    createHash('sha256').update(publicKeyOf(party)).digest().subarray(0, 20);
  if (use === 'authority') {
    const signsCertificates = der(0x03, Buffer.of(2, 0x04));
    return [
      critical('basicConstraints', sequence(yes)),
      critical('keyUsage', signsCertificates),
      plain('subjectKeyId', der(0x04, keyId(subject))),
    ];
  }
  const signsData = der(0x03, Buffer.of(7, 0x80));
  return [
    critical('basicConstraints', sequence()),
    critical('keyUsage', signsData),
    plain('extendedKeyUsage', sequence(oid(use))),
    plain('authorityKeyId', sequence(der(0x80, keyId(issuer)))),
    ...(hosts.length > 0 ? [plain('subjectAltName', sequence(...hosts.map(altName)))] : []),
  ];
}

function altName(host: string): Buffer {
  if (isIPv4(host)) return der(0x87, Buffer.from(host.split('.').map(Number)));
  if (!isIPv6(host)) return der(0x82, Buffer.from(host));
  // The URL parser writes every form, `::ffff:1.2.3.4` included, as hex groups.
  const [head = '', tail = ''] = new URL(`http://[${host}]`).hostname
    .slice(1, -1)
    .split('::')
    .map((half) => half.replace(/([\da-f]+):?/g, (_, group: string) => group.padStart(4, '0')));
  return der(0x87, Buffer.from(head.padEnd(32 - tail.length, '0') + tail, 'hex'));
}

function nameOf({ commonName, organizations = [] }: Party): Buffer {
  const part = (id: keyof typeof OID, text: string): Buffer =>
    der(0x31, sequence(oid(id), der(0x0c, Buffer.from(text))));
  const groups = organizations.map((organization) => part('organization', organization));
  return sequence(...groups, part('commonName', commonName));
}

function publicKeyOf({ key }: Party): Buffer {
  return createPublicKey(key).export({ type: 'spki', format: 'der' });
}

function time(date: Date): Buffer {
  const digits = `${date.toISOString().slice(0, 19).replace(/\D/g, '')}Z`;
  const hasShortYear = date.getUTCFullYear() < 2050;
  return hasShortYear ? der(0x17, Buffer.from(digits.slice(2))) : der(0x18, Buffer.from(digits));
}

function oid(name: keyof typeof OID): Buffer {
  return der(0x06, Buffer.from(OID[name], 'hex'));
}

function sequence(...items: Buffer[]): Buffer {
  return der(0x30, ...items);
}

function der(tag: number, ...parts: Buffer[]): Buffer {
  const body = Buffer.concat(parts);
  const { length } = body;
  const size =
    length < 0x80 ? [length] : length < 0x100 ? [0x81, length] : [0x82, length >> 8, length];
  return Buffer.concat([Buffer.of(tag, ...size), body]);
}
