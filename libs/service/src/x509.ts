// Node reads X.509 but cannot write it. Import this on demand: the library stays in memory.
import 'reflect-metadata';
import { createHash, createPublicKey, type KeyObject, webcrypto } from 'node:crypto';
import { isIP } from 'node:net';
import * as x509 from '@peculiar/x509';

const ALGORITHM = { name: 'ECDSA', namedCurve: 'P-256', hash: 'SHA-256' };

export interface Party {
  commonName: string;
  organizations?: string[];
  /** A private ECDSA P-256 key. */
  key: KeyObject;
}

export interface CertificateTerms {
  use: 'authority' | 'server' | 'client';
  subject: Party;
  issuer: Party;
  /** Host names and IP addresses. */
  hosts?: string[];
  notBefore: Date;
  notAfter: Date;
}

/** A signed certificate, in PEM. */
export async function signCertificate(terms: CertificateTerms): Promise<string> {
  const { subject, issuer, notBefore, notAfter } = terms;
  const certificate = await x509.X509CertificateGenerator.create({
    subject: nameOf(subject),
    issuer: nameOf(issuer),
    notBefore,
    notAfter,
    publicKey: publicKeyOf(subject),
    signingKey: (await webKeysOf(issuer)).privateKey,
    signingAlgorithm: ALGORITHM,
    extensions: extensionsOf(terms),
  });
  return `${certificate.toString('pem')}\n`;
}

/** A PKCS #10 request, in PEM. */
export async function signingRequest(subject: Party, hosts: readonly string[]): Promise<string> {
  const request = await x509.Pkcs10CertificateRequestGenerator.create({
    name: nameOf(subject),
    keys: await webKeysOf(subject),
    signingAlgorithm: ALGORITHM,
    extensions: altNames(hosts),
  });
  return `${request.toString('pem')}\n`;
}

/** Always UTF-8, as stored authorities have it: Go finds an issuer by the bytes of its name. */
function nameOf({ commonName, organizations = [] }: Party): x509.Name {
  const groups = organizations.map((utf8String) => ({ O: [{ utf8String }] }));
  return new x509.Name([...groups, { CN: [{ utf8String: commonName }] }]);
}

function extensionsOf({ use, subject, issuer, hosts = [] }: CertificateTerms): x509.Extension[] {
  const keyId = (party: Party): string =>
    createHash('sha256').update(publicKeyOf(party)).digest('hex').slice(0, 40);
  const constraints = new x509.BasicConstraintsExtension(use === 'authority', undefined, true);
  if (use === 'authority') {
    return [
      constraints,
      new x509.KeyUsagesExtension(x509.KeyUsageFlags.keyCertSign, true),
      new x509.SubjectKeyIdentifierExtension(keyId(subject)),
    ];
  }
  const { serverAuth, clientAuth } = x509.ExtendedKeyUsage;
  return [
    constraints,
    new x509.KeyUsagesExtension(x509.KeyUsageFlags.digitalSignature, true),
    new x509.ExtendedKeyUsageExtension([use === 'server' ? serverAuth : clientAuth]),
    new x509.AuthorityKeyIdentifierExtension(keyId(issuer)),
    ...altNames(hosts),
  ];
}

function altNames(hosts: readonly string[]): x509.Extension[] {
  const names = hosts.map((value) => ({ type: isIP(value) ? 'ip' : 'dns', value }) as const);
  return names.length > 0 ? [new x509.SubjectAlternativeNameExtension(names)] : [];
}

function publicKeyOf({ key }: Party): Buffer {
  return createPublicKey(key).export({ type: 'spki', format: 'der' });
}

async function webKeysOf(party: Party): Promise<webcrypto.CryptoKeyPair> {
  const { subtle } = webcrypto;
  const secret = party.key.export({ type: 'pkcs8', format: 'der' });
  return {
    privateKey: await subtle.importKey('pkcs8', secret, ALGORITHM, false, ['sign']),
    publicKey: await subtle.importKey('spki', publicKeyOf(party), ALGORITHM, true, ['verify']),
  };
}
