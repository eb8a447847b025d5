package example;

import java.nio.ByteBuffer;
import java.security.MessageDigest;
import java.util.zip.CRC32;
import javax.crypto.Cipher;
import javax.crypto.spec.GCMParameterSpec;
import javax.crypto.spec.SecretKeySpec;

/** Each part spends its time in stubs that the JVM's authors wrote by hand. */
public class Intrinsics {
    static final byte[] DATA = new byte[1 << 16], SEALED = new byte[DATA.length + 16];
    static final SecretKeySpec KEY = new SecretKeySpec(new byte[32], "AES");
    static long nonce;
    static double sink;

    static void hashLong(MessageDigest digest, int bytes) {
        digest.update(DATA, 0, bytes);
    }

    static void hashShort(MessageDigest digest, int bytes) {
        for (int turn = 0; turn < 2; turn++) digest.update(DATA, 0, bytes);
    }

    static void encrypt(Cipher cipher, int bytes) throws Exception {
        byte[] fresh = ByteBuffer.allocate(12).putLong(++nonce).array();
        cipher.init(Cipher.ENCRYPT_MODE, KEY, new GCMParameterSpec(128, fresh));
        for (int turn = 0; turn < 8; turn++) cipher.updateAAD(DATA, 0, bytes);
        cipher.doFinal(DATA, 0, bytes, SEALED);
    }

    static void checksum(CRC32 sum, int bytes) {
        for (int turn = 0; turn < 40; turn++) sum.update(DATA, 0, bytes);
    }

    static void power(int count) {
        for (int base = 2; base < count; base++) sink += Math.pow(base, 0.7);
    }

    public static void main(String[] arguments) throws Exception {
        MessageDigest sha512 = MessageDigest.getInstance("SHA-512");
        MessageDigest sha256 = MessageDigest.getInstance("SHA-256");
        Cipher cipher = Cipher.getInstance("AES/GCM/NoPadding");
        CRC32 sum = new CRC32();
        // Small inputs get each part compiled sooner.
        for (int round = 0, bytes = 256; ; round++) {
            if (round == 12_000) {
                bytes = DATA.length;
                System.out.println("ready");
            }
            hashLong(sha512, bytes);
            hashShort(sha256, bytes);
            encrypt(cipher, bytes);
            checksum(sum, bytes);
            power(bytes / 16);
        }
    }
}
