// The native half of Bridge.java.

#include <jni.h>

#include "workload.h"

FRAME static void call_java(JNIEnv *jni, jclass bridge, jint turns) {
    jmethodID up = (*jni)->GetStaticMethodID(jni, bridge, "up", "(I)V");
    (*jni)->CallStaticVoidMethod(jni, bridge, up, turns);
    KEEP_FRAME();
}

JNIEXPORT void Java_example_Bridge_down(JNIEnv *jni, jclass bridge, jint turns) {
    call_java(jni, bridge, turns);
    KEEP_FRAME();
}

JNIEXPORT void Java_example_Bridge_spin(JNIEnv *jni, jclass bridge, jint turns) {
    SPIN(turns);
}
